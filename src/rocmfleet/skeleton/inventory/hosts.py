"""Each list is a group of hosts. A host's profile is profiles/<its name>.yaml, unless it names one.

workstations = [
    "ws001",
    ("ws002", {"profile": "example-rdna3", "ssh_user": "admin"}),
]

To use an Ansible inventory, put it here as hosts.ini or hosts.yaml in place of this file.
"""

workstations = []
