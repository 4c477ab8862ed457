"""Reading what people have set up by hand, to adopt it, to write first profiles, or to keep it private."""
