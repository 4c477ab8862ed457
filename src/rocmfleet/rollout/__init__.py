"""What a roll-out decides, as one state machine with no I/O. `fleet.rollout` carries its steps out."""
