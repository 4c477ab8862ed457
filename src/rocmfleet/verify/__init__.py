"""Judging what `verify` brought back from a host. Like the planner, it does no I/O."""
