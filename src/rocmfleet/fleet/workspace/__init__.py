"""The fleet folder on the control machine: profiles, archives, builds and saved snapshots."""
