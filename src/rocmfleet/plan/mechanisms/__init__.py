"""Each mechanism compares one part of a host with what is desired. `planner.converge` has their order."""
