"""Access to the GPU."""

from collections.abc import Sequence

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, amend


@operation()
def gpu_users(users: Sequence[str]) -> Commands:
    """Let these users open the GPU."""
    yield from amend(users=users)
