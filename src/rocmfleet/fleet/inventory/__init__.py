"""Which hosts a fleet has, from a pyinfra or an Ansible inventory."""
