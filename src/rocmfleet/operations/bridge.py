"""Between pyinfra's two passes over an operation and a host's session."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pyinfra import logger
from pyinfra.api.command import FunctionCommand
from pyinfra.api.host import Host
from pyinfra.api.state import State
from pyinfra.context import ctx_host

from rocmfleet.fleet.identity import RunIdentity
from rocmfleet.fleet.parallel import guarded
from rocmfleet.fleet.session import Session
from rocmfleet.fleet.workspace.artifacts import Store
from rocmfleet.fleet.workspace.folder import Folder, folder_at
from rocmfleet.host.errors import RefusedError
from rocmfleet.plan.model.goals import Apply, Goal
from rocmfleet.plan.model.results import Result
from rocmfleet.plan.planner import Plan
from rocmfleet.problems import InputError
from rocmfleet.profile.document import Document
from rocmfleet.report import terminal
from rocmfleet.report.model import BAD_STATUSES, HostReport, report_of
from rocmfleet.text import plain

Commands = Generator[FunctionCommand, None, None]
GoalMaker = Callable[[Session], Goal]


@dataclass
class Visit:
    """One host's session, which all our operations in a run share, and so share one probe."""

    host: Host
    session: Session
    own_op_count: int = 0
    other_op_count: int = 0
    said: set[str] = field(default_factory=set)

    def begin(self) -> None:
        """Count an operation, and forget the probe if somebody else's has run since."""
        if self.host.state.is_executing:
            others = self.host.state.get_results_for_host(self.host).ops - self.own_op_count
            if others != self.other_op_count:
                self.session.snapshot, self.other_op_count = None, others
            self.own_op_count += 1

    def attempt(self, work: Callable[[], HostReport]) -> HostReport:
        def checked() -> HostReport:
            try:
                return work()
            except InputError as error:
                raise RefusedError(str(error)) from None

        try:
            return guarded(self.host.name, checked)
        finally:
            self.session.connection.end_command()

    def tell(self, report: HostReport) -> None:
        """Log a report. Each thing is said once, although pyinfra runs an operation twice."""
        diff = self.host.state.config.DIFF
        parts = [
            *(terminal.change_lines(change, diff=diff) for change in report.changes),
            *(terminal.finding_lines(finding) for finding in report.findings),
            *(
                terminal.check_lines(check)
                for check in report.checks
                if check.result in (Result.FAILED, Result.NOT_CHECKED)
            ),
        ]
        if report.reboot:
            parts.append(iter([f"{terminal.REBOOT_NEEDED}, which pyinfra does not start"]))
        fresh = [text for text in map("\n".join, parts) if text and text not in self.said]
        self.said.update(fresh)
        for line in "\n".join(fresh).splitlines():
            self.host.log(line, logger.error if report.status in BAD_STATUSES else logger.info)

    def fail(self) -> Commands:
        """Fail this host alone. Raising would stop every host."""
        if self.host.state.is_executing:
            yield FunctionCommand(lambda state, host: False, (), {})
        else:
            self.host.state.fail_hosts({self.host})


visits: dict[Host, Visit] = {}


def root_of(host: Host) -> Path:
    return Path(host.state.cwd or Path.cwd())


@cache
def identity_of(root: Path) -> RunIdentity:
    return RunIdentity(root)


def may_overwrite(session: Session) -> bool:
    return bool(session.connection.host.data.get("overwrite"))


def current_visit() -> Visit:
    host = ctx_host.get()
    if host not in visits:
        visits[host] = Visit(host, Session(host, Store(root_of(host), {}), identity_of(root_of(host))))
    visits[host].begin()
    return visits[host]


def folder_for(session: Session) -> Folder:
    folder = folder_at(root_of(session.connection.host))
    session.store = folder.store
    return folder


def converge(make_goal: GoalMaker) -> Commands:
    """Plan a goal for the current host, and yield one command that applies it if anything differs."""
    visit, plans = current_visit(), list[Plan]()
    session, executing = visit.session, visit.host.state.is_executing

    def look() -> HostReport:
        plan = session.plan(make_goal(session))
        plans.append(session.apply(plan) if executing and not plan.changes else plan)  # Only notes to keep.
        return report_of(session.name, plans[0])

    def change(state: State, host: Host) -> bool:
        after = visit.attempt(lambda: report_of(host.name, session.apply(plans[0])))
        visit.tell(after)
        if after.status in BAD_STATUSES:
            done = ", ".join(change.target for change in session.changes_made)
            host.log(plain(f"Changed: {done or 'nothing'}"), logger.error)
        return after.status not in BAD_STATUSES

    report = visit.attempt(look)
    visit.tell(report)
    if report.changes:
        yield FunctionCommand(change, (), {})
    elif report.status in BAD_STATUSES:
        yield from visit.fail()


def as_text(value: Any) -> Any:
    """Python values as a profile's reader would have given them."""
    if isinstance(value, Mapping):
        return {str(key): as_text(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [as_text(item) for item in value]
    if isinstance(value, float):
        raise RefusedError(f"{value} is a float, and 6.10 would become 6.1.", "Give it as a string.")
    return str(int(value) if isinstance(value, bool) else value)


def amend(operation: str, **parts: Any) -> Commands:
    """Apply the profile that the host was last given, with these keys replaced. None takes one out."""

    def make_goal(session: Session) -> Goal:
        folder = folder_for(session)
        generation = (session.snapshot or session.look()).generation
        data = as_text({**(generation["profile"] if generation else {}), **parts})
        name = f"operation {operation}"
        profile = folder.admit(folder.library.amended(name, Document(name, data)), name)
        return Apply(profile, folder.fixes, overwrite=may_overwrite(session))

    return converge(make_goal)
