"""Practice workstations: real Debian systems in which only the hardware is made up."""
