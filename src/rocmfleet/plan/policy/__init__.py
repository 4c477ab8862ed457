"""What a host should be: which fixes, overrides and devices suit its hardware, and when it may reboot."""
