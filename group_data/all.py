import os

_lab = os.environ.get("ROCMFLEET_LAB", "/var/cache/rocmfleet-lab") + "/labs/practice"

ssh_port = 2222
ssh_config_file = _lab + "/ssh_config"
