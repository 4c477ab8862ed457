"""The planner: a goal and a snapshot in, a plan out. It does no I/O and knows nothing of pyinfra.

What it cannot tell from the snapshot it lists as questions, and is run again with the answers.
"""
