"""Access to the GPU: the groups render and video for local users, and an ACL for directory users.

`plan/mechanisms/access.py` plans it, and `host/mechanisms/access.py` runs gpasswd and setfacl.
"""

from collections.abc import Sequence

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, amend


@operation()
def gpu_users(users: Sequence[str]) -> Commands:
    """Let these users open the GPU. Whoever an earlier call let in, and is not named now, loses that again.

    + users: the names of accounts that the host has

    **Example:**

    .. code:: python

        operations.gpu_users(users=["student1"])
    """
    yield from amend("gpu_users", users=users)
