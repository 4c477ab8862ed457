"""A roll-out over a fleet: it feeds the state machine what the hosts show, and makes its steps."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from rocmfleet.fleet.parallel import Display, across, unexpected
from rocmfleet.fleet.rollout import reporting
from rocmfleet.fleet.rollout.host_rollout import HostRollout
from rocmfleet.fleet.rollout.reboot import RebootTimeouts
from rocmfleet.fleet.rollout.sighting import sight
from rocmfleet.fleet.session import Session
from rocmfleet.fleet.workspace.ledger import Ledger
from rocmfleet.host.errors import HostError
from rocmfleet.plan.model.goals import Apply
from rocmfleet.plan.model.results import Change, HostStatus, UnfinishedError, status_after
from rocmfleet.problems import InputError
from rocmfleet.report.model import HostReport
from rocmfleet.rollout.forecast import Forecast, forecast
from rocmfleet.rollout.gate import Rules
from rocmfleet.rollout.positions import Standing
from rocmfleet.rollout.schedule import Schedule, Wave
from rocmfleet.rollout.steps import Step
from rocmfleet.rollout.turn import Ending, Steps, Turn
from rocmfleet.rollout.views import View
from rocmfleet.text import duration, host_list

RETRY_SECONDS = 30


@dataclass(frozen=True)
class Pace:
    wait: float
    timeouts: RebootTimeouts
    parallel: int


class Quiet:
    """The display for a look that is repeated until something changes."""

    def stage(self, host: str, text: str) -> None: ...
    def done(self, host: str, status: HostStatus) -> None: ...
    def announce(self, text: str) -> None: ...


class Rollout:
    def __init__(
        self,
        sessions: Sequence[Session],
        goals: Mapping[str, Apply],
        rules: Rules,
        pace: Pace,
        ledger: Ledger,
    ) -> None:
        self.sessions = {session.name: session for session in sessions}
        self.goals, self.pace, self.ledger = dict(goals), pace, ledger
        self.schedule = Schedule(rules, ledger.positions)
        self.reports: dict[str, HostReport] = {}
        self.changed: dict[str, tuple[Change, ...]] = {}
        self.absent: set[str] = set()
        self.ledger_failed = False
        self.overwriting: set[str] = set()
        """The hosts whose plan undoes a colleague's change."""

    def survey(self, names: Collection[str], display: Display, *, dry: bool = False) -> None:
        views: dict[str, View] = {}

        def look(session: Session) -> HostReport:
            name = session.name
            try:
                sighting = sight(session, self.goals[name], self.schedule, may_retry=True)
            finally:
                session.connection.disconnect()  # Its turn may be an hour away.
                session.last_seen, session.snapshot = session.snapshot, None
            views[name] = sighting.view
            if sighting.plan.overwrites:
                self.overwriting.add(name)
            return reporting.as_seen(name, sighting, self.schedule.rules.ignored)

        self.ledger.load()
        earlier = dict(self.ledger.positions)
        self.reports |= across([self.sessions[name] for name in names], look, display, self.pace.parallel)
        views = {
            name: view for name, view in views.items() if not self.sessions[name].run.namesake_error(name)
        }
        self.absent.difference_update(names)
        self.absent.update(name for name in names if self.reports[name].status == HostStatus.UNREACHABLE)
        if dry:
            self.schedule.survey(views, names, earlier)
        else:
            with self.ledger.editing():
                self.schedule.survey(views, names, earlier)
        for name in self.absent.intersection(names):
            if name in self.schedule.memory and self.schedule.memory[name].standing == Standing.LOST:
                self.reports[name] = reporting.lost(self.reports[name])

    def forecast(self) -> Forecast:
        return forecast(self.schedule)

    def forbid_further_overwriting(self) -> None:
        """An administrator who was asked has agreed to what the plan showed, and to no more than that."""
        for name in self.goals.keys() - self.overwriting:
            self.goals[name] = replace(self.goals[name], overwrite=False)

    def drive(self, steps: Steps, host: HostRollout) -> Ending:
        """Make each step that a turn asks for. What it has decided is saved before the step begins."""
        resume: Callable[[], Step] = partial(next, steps)
        while True:
            try:
                with self.ledger.editing():
                    try:
                        step = resume()
                    except StopIteration as end:
                        ending: Ending = end.value
                        return ending
            except InputError as error:
                self.ledger_failed = True
                raise HostError(str(error)) from None
            try:
                resume = partial(steps.send, host.perform(step))
            except HostError as error:
                resume = partial(steps.throw, error)
            except Exception as error:
                resume = partial(steps.throw, unexpected(error))

    def take_turn(self, wave: Wave, session: Session) -> HostReport:
        host = HostRollout(session, self.goals[session.name], self.schedule, self.pace.timeouts)
        turn = Turn(self.schedule, session.name, only_looking=wave.only_looking)
        is_reachable = True
        try:
            return reporting.after_turn(host, turn, self.drive(turn.run(), host))
        except HostError as error:
            is_reachable = not turn.is_rebooting and status_after(error) != HostStatus.UNREACHABLE
            if not host.changes or isinstance(error, UnfinishedError):
                raise
            # A reboot or a check has failed after the change was made.
            raise UnfinishedError(error, host.changes, session.generation_entered) from None
        finally:
            if host.changes:
                self.changed[session.name] = (*self.changed.get(session.name, ()), *host.changes)
            host.release(is_reachable=is_reachable)
            session.last_seen = session.snapshot or session.last_seen
            session.log_in_afresh()

    def run_wave(self, wave: Wave, display: Display) -> None:
        display.announce(f"{wave.title}: {', '.join(wave.hosts)}")
        sessions = [self.sessions[name] for name in wave.hosts]
        self.reports |= across(sessions, partial(self.take_turn, wave), display, self.pace.parallel)
        self.absent.update(name for name in wave.hosts if self.reports[name].status == HostStatus.UNREACHABLE)

    def announce_wait(self, awaited: Mapping[str, str], seconds_left: float, display: Display) -> None:
        hosts_by_reason: dict[str, list[str]] = {}
        for name, reason in awaited.items():
            hosts_by_reason.setdefault(reason, []).append(name)
        for reason, names in hosts_by_reason.items():
            display.announce(f"Waiting for {host_list(names)}, for up to {duration(seconds_left)}: {reason}")

    def run(self, display: Display) -> list[HostReport]:
        give_up, announced = time.monotonic() + self.pace.wait, dict[str, str]()
        while not self.ledger_failed:
            self.ledger.load()
            wave = self.schedule.next_wave()
            if wave:
                self.run_wave(wave, display)
                continue
            awaited, seconds_left = self.schedule.awaited(self.absent), give_up - time.monotonic()
            if not awaited or seconds_left <= 0:
                break
            if awaited != announced:
                self.announce_wait(awaited, seconds_left, display)
                announced = awaited
            time.sleep(min(RETRY_SECONDS, self.pace.wait / 20, seconds_left))
            self.survey(awaited, Quiet())
        return self.final_reports()

    def final_reports(self) -> list[HostReport]:
        schedule, reports, gate = self.schedule, dict(self.reports), self.schedule.gate()
        for name, why in schedule.why_left().items():
            view = schedule.views[name]
            if self.ledger_failed:
                reports[name] = reporting.deferred(
                    reports[name], "the ledger could not be kept", "Mend that first."
                )
                continue
            if why in (view.obstacles.temporary, view.obstacles.gpu_holders):
                reports[name] = reporting.deferred(reports[name], why)
            elif why == schedule.kernel_obstacle(name, gate):
                reports[name] = reporting.left_alone(reports[name], why, reporting.WAYS_PAST_A_KERNEL)
            else:
                reports[name] = reporting.left_alone(reports[name], why)
        for name in schedule.busy - self.absent:
            if why := schedule.views[name].busy_with:
                reports[name] = reporting.deferred(reports[name], why)
        for name, view in schedule.views.items():
            if view.postponed and name not in self.absent:
                is_bad = gate.objection_to_kernel(view.postponed.version)
                hint = reporting.WAYS_PAST_A_KERNEL if is_bad else reporting.LATER
                reports[name] = reporting.deferred(reports[name], view.postponed.reason, hint)
        changed = (replace(report, changes=self.changed.get(name, ())) for name, report in reports.items())
        return self.with_proof_required(changed)

    def with_proof_required(self, reports: Iterable[HostReport]) -> list[HostReport]:
        """No host is ok without a proof for this boot."""
        proven = {name for name, view in self.schedule.views.items() if view.standing == Standing.PROVEN}
        return [
            replace(report, status=HostStatus.UNVERIFIED)
            if report.status == HostStatus.OK and report.name not in proven
            else report
            for report in reports
        ]
