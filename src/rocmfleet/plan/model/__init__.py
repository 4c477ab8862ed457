"""The values that the planner takes and gives: goals, snapshots, desired states, calls and results."""
