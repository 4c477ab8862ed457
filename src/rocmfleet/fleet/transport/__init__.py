"""Getting calls to a host and answers back: SSH, sudo, and the link over one command."""
