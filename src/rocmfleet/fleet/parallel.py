"""Doing one thing on many hosts. One host's trouble is its own."""

from collections.abc import Callable, Sequence
from typing import Protocol

from gevent.pool import Pool

from rocmfleet.fleet.session import Session
from rocmfleet.host.errors import HostError
from rocmfleet.plan.model.results import HostStatus
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.report.model import HostReport, troubled


class Display(Protocol):
    def stage(self, host: str, text: str) -> None: ...
    def done(self, host: str, status: HostStatus) -> None: ...
    def announce(self, text: str) -> None: ...


def unexpected(error: Exception) -> HostError:
    return HostError(f"Unexpected {error!r}.", "Please report this as a bug.")


def guarded(
    name: str, work: Callable[[], HostReport], known: Callable[[], Snapshot | None] = lambda: None
) -> HostReport:
    """Do the work, and turn any error into a report. `known` gives what to describe the host by then."""
    try:
        return work()
    except HostError as error:
        return troubled(name, error, known())
    except Exception as error:  # An answer that makes no sense must not end the run for the others.
        return troubled(name, unexpected(error), None)


def across(
    sessions: Sequence[Session], work: Callable[[Session], HostReport], display: Display, at_once: int
) -> dict[str, HostReport]:
    def on_host(session: Session) -> HostReport:
        session.connection.progress = lambda text: display.stage(session.name, text)
        report = guarded(session.name, lambda: work(session), lambda: session.snapshot or session.last_seen)
        display.done(session.name, report.status)
        return report

    reports = {report.name: report for report in Pool(at_once).map(on_host, sessions)}
    for session in sessions:
        # The first name of a machine is read before its second is known.
        if error := session.run.namesake_error(session.name):
            reports[session.name] = troubled(session.name, error, session.snapshot or session.last_seen)
    return reports
