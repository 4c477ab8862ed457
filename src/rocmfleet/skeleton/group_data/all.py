"""Data for every host; group_data/<group>.py does the same for one group.

Your ~/.ssh/config is read too, and sudo is used without being asked for.
"""

# ssh_user = "admin"
