"""Going back."""

from pyinfra.api import operation

from rocmfleet.fixes.fix import catalogue_for_going_back
from rocmfleet.operations.bridge import Commands, converge, root_of
from rocmfleet.plan.goals import Remove, Rollback


@operation()
def rollback(to: int | None = None) -> Commands:
    """Go to a kept generation; by default, one back each time that it runs."""
    yield from converge(
        lambda session: Rollback(to, catalogue=catalogue_for_going_back(root_of(session.connection.host)))
    )


@operation()
def remove() -> Commands:
    """Go back to how the host was found."""
    yield from converge(lambda _: Remove())
