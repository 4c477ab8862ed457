"""The environment: /etc/profile.d/zz-rocmfleet.sh, a block of /etc/environment, and drop-ins for services.

`plan/mechanisms/environment.py` plans them, and `host/mechanisms/environment.py` edits the block.
"""

from collections.abc import Mapping, Sequence

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, amend


@operation()
def environment(
    env: Mapping[str, str | int],
    prepend: Mapping[str, Sequence[str]] | None = None,
    services: Sequence[str] | None = None,
) -> Commands:
    """Set exactly these variables for logins, SSH commands, cron and the named services.

    + env: each variable and its value
    + prepend: for a search path such as PATH, the folders that login shells put in front
    + services: systemd units that get the variables too; they are not restarted

    The change is undone unless a fresh login works afterwards.

    **Example:**

    .. code:: python

        operations.environment(env={"MIOPEN_FIND_MODE": "FAST"}, services=["ollama"])
    """
    yield from amend("environment", env=env, prepend=prepend, services=services)
