"""Carrying out what `rocmfleet.rollout` decides: over the fleet, on one host, and through its reboot."""
