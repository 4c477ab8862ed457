"""Whole profiles, and fixes from the catalogue."""

from collections.abc import Sequence

from pyinfra.api import operation

from rocmfleet.fleet import verification
from rocmfleet.fleet.inventory import hosts as inventory
from rocmfleet.fleet.session import Session
from rocmfleet.operations.bridge import Commands, amend, converge, current_visit, folder_for, may_overwrite
from rocmfleet.plan.model.goals import Apply
from rocmfleet.report.model import BAD_STATUSES


def goal_for(session: Session, profile: str | None, *, retry: bool = False, overwrite: bool = True) -> Apply:
    folder, host = folder_for(session), session.connection.host
    return Apply(
        folder.assigned(host.name, profile or inventory.profile_name(host)), folder.fixes, retry, overwrite
    )


@operation()
def provision(profile: str | None = None, retry: bool = False) -> Commands:
    """Make the host match a profile. It never reboots.

    + profile: a name in profiles/; by default the host's data key `profile`, or its name
    + retry: offer it again to a host that rolled it back

    **Example:**

    .. code:: python

        operations.provision(profile="rdna2")
    """
    yield from converge(
        lambda session: goal_for(
            session,
            profile,
            retry=retry or bool(session.connection.host.data.get("retry")),
            overwrite=may_overwrite(session),
        )
    )


@operation()
def fixes(names: Sequence[str], accept_risk: Sequence[str] | None = None) -> Commands:
    """Apply exactly these fixes from the catalogue.

    + names: fixes that `rocmfleet fixes` lists
    + accept_risk: the fixes or settings to apply although they are refused as harmful

    **Example:**

    .. code:: python

        operations.fixes(names=["gfx-override"])
    """
    yield from amend("fixes", fixes=names, accept_risk=accept_risk)


@operation()
def verify(profile: str | None = None) -> Commands:
    """Fail the host if a check of `rocmfleet verify` fails. A dry run checks nothing.

    + profile: as for `provision`

    **Example:**

    .. code:: python

        operations.verify(profile="rdna2")
    """
    visit = current_visit()
    if visit.host.state.is_executing:
        report = visit.attempt(lambda: verification.prove(visit.session, goal_for(visit.session, profile)))
        visit.tell(report)
        if report.status in BAD_STATUSES:
            yield from visit.fail()
