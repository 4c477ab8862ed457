"""Going back."""

from pyinfra.api import operation

from rocmfleet.fixes.fix import catalogue_for_going_back
from rocmfleet.operations.bridge import Commands, converge, root_of
from rocmfleet.plan.model.goals import Remove, Rollback


@operation()
def rollback(to: int | None = None) -> Commands:
    """Go back to a kept generation. It needs no profile.

    + to: a generation that `rocmfleet history` shows as kept; by default, one back each time that it runs

    **Example:**

    .. code:: python

        operations.rollback(to=2)
    """
    yield from converge(
        lambda session: Rollback(to, catalogue=catalogue_for_going_back(root_of(session.connection.host)))
    )


@operation()
def remove() -> Commands:
    """Go back to how the host was found. It needs no profile.

    **Example:**

    .. code:: python

        operations.remove()
    """
    yield from converge(lambda _: Remove())
