"""The environment."""

from collections.abc import Mapping, Sequence

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, amend


@operation()
def environment(
    env: Mapping[str, str | int],
    prepend: Mapping[str, Sequence[str]] | None = None,
    services: Sequence[str] | None = None,
) -> Commands:
    """Set exactly these variables for logins, SSH commands, cron and the named services."""
    yield from amend(env=env, prepend=prepend, services=services)
