"""Roll-outs: the waves, one host's part in them, and its reboot."""
