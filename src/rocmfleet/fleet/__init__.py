"""Reaching hosts: the fleet folder, connections, one host's session, and runs over many."""
