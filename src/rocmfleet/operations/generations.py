"""Going back."""

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, converge
from rocmfleet.plan.goals import Remove, Rollback


@operation()
def rollback(to: int | None = None) -> Commands:
    """Go to a kept generation; by default, one back each time that it runs."""
    yield from converge(lambda _: Rollback(to))


@operation()
def remove() -> Commands:
    """Go back to how the host was found."""
    yield from converge(lambda _: Remove())
