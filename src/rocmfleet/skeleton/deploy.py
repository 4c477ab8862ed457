"""`pyinfra inventory deploy.py` applies each host's profile; `--dry --diff` previews that."""

from rocmfleet.operations import provision

provision()
