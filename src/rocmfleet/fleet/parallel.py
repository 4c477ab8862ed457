"""Doing one thing on many hosts. One host's trouble is its own."""

from collections.abc import Callable, Iterable
from typing import Protocol

from gevent.pool import Pool

from rocmfleet.fleet.session import Session
from rocmfleet.host.errors import HostError
from rocmfleet.plan.model.results import HostStatus
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.report.model import HostReport, troubled

# Each holds one socket. Most of a long run is waiting, on a reboot, a soak or a host that is off.
AT_ONCE = 512


class Display(Protocol):
    def stage(self, host: str, text: str) -> None: ...
    def done(self, host: str, status: HostStatus) -> None: ...
    def announce(self, text: str) -> None: ...


def guarded(
    name: str, work: Callable[[], HostReport], known: Callable[[], Snapshot | None] = lambda: None
) -> HostReport:
    """Do the work, and turn any error into a report. `known` gives what to describe the host by then."""
    try:
        return work()
    except HostError as error:
        return troubled(name, error, known())
    except Exception as error:  # An answer that makes no sense must not end the run for the others.
        return troubled(name, HostError(f"Unexpected {error!r}.", "Please report this as a bug."), None)


def across(
    sessions: Iterable[Session], work: Callable[[Session], HostReport], display: Display
) -> dict[str, HostReport]:
    def on_host(session: Session) -> HostReport:
        session.connection.progress = lambda text: display.stage(session.name, text)
        report = guarded(session.name, lambda: work(session), lambda: session.snapshot or session.last_seen)
        display.done(session.name, report.status)
        return report

    return {report.name: report for report in Pool(AT_ONCE).map(on_host, list(sessions))}
