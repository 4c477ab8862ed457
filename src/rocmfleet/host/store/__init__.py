"""What a host remembers, in /var/lib/rocmfleet."""
