"""A roll-out over a fleet. All that it remembers is on the hosts, so a rerun carries on."""

import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from rocmfleet.fleet.parallel import Display, across
from rocmfleet.fleet.rollout import waves
from rocmfleet.fleet.rollout.host_rollout import HostRollout, is_proven, noted_baseline
from rocmfleet.fleet.rollout.reboot import Blockers, RebootTimeouts, reboot_blockers
from rocmfleet.fleet.rollout.waves import Outcome
from rocmfleet.fleet.session import Session
from rocmfleet.host.records import RejectionCause
from rocmfleet.plan.model.goals import Apply
from rocmfleet.plan.model.results import Finding, HostStatus, Level
from rocmfleet.plan.planner import Plan
from rocmfleet.report.model import HostReport, report_of

RETRY_SECONDS = 30

Forecast = list[tuple[str, list[tuple[str, str]]]]


@dataclass(frozen=True)
class Policy:
    waves: str
    max_failures: str
    wait: float
    timeouts: RebootTimeouts


def group_of(plan: Plan, goal: Apply) -> Hashable:
    return tuple(sorted(gpu.gfx for gpu in plan.snapshot.gpus)), goal.profile.digest


def failed_before(plan: Plan) -> bool:
    """Whether a roll-out or a trial boot rejected the profile. A rollback by hand concerns one host alone."""
    rejection = plan.snapshot.state["rejected"].get(plan.key)
    return rejection is not None and rejection["cause"] != RejectionCause.ROLLBACK


class Rollout:
    def __init__(self, sessions: Sequence[Session], goals: Mapping[str, Apply], policy: Policy) -> None:
        self.sessions = {session.name: session for session in sessions}
        self.goals, self.policy = goals, policy
        self.plans: dict[str, Plan] = {}
        self.blockers: dict[str, Blockers] = {}
        self.reports: dict[str, HostReport] = {}
        self.sizes = waves.sizes(policy.waves, len(sessions))
        self.budget = int(waves.share(policy.max_failures, len(sessions), "--max-failures"))

    def survey(self, display: Display) -> None:
        def look(session: Session) -> HostReport:
            try:
                plan = session.plan(self.goals[session.name])
                if plan.blocked == HostStatus.DEFERRED:
                    self.blockers[session.name] = Blockers(temporary="the GPU is in use")
                elif not plan.blocked:
                    self.blockers[session.name] = reboot_blockers(
                        session, plan, self.goals[session.name].profile
                    )
                self.plans[session.name] = plan
                return report_of(session.name, plan, with_driver=True)
            finally:
                session.log_in_afresh()  # Its turn may be an hour away.

        self.reports = across(self.sessions.values(), look, display)

    def schedule(self) -> waves.Schedule:
        """Who is left to go, given what the hosts remember of earlier runs."""
        plans = {name: self.plans[name] for name in self.sessions if name in self.plans}
        groups = {name: group_of(plan, self.goals[name]) for name, plan in plans.items()}
        schedule = waves.Schedule(groups, self.sizes, self.budget)
        for name, plan in plans.items():
            if not plan.blocked and is_proven(plan):
                schedule.record(name, Outcome.PROVEN)
            elif plan.blocked in (None, HostStatus.DEFERRED):
                schedule.waiting.append(name)
        for name, plan in plans.items():
            if plan.blocked == HostStatus.ROLLED_BACK and failed_before(plan):
                schedule.record(name, Outcome.FAILED)
        # The best canary is free, and best of all one that an earlier run has begun with.
        schedule.waiting.sort(
            key=lambda name: (bool(self.blockers[name]), not noted_baseline(plans[name], self.goals[name]))
        )
        return schedule

    def expected_of(self, name: str) -> tuple[str, Outcome]:
        """What would happen to a host if all goes well."""
        plan, blockers = self.plans[name], self.blockers[name]
        if blockers.temporary:
            return f"deferred: {blockers.temporary}", Outcome.BUSY
        if blockers.permanent:
            return f"apply, then deferred: {blockers.permanent}", Outcome.ON_HOLD
        work = []
        if plan.changes:
            work.append("apply")
        if plan.reboot:
            work.append("reboot")
        return ", ".join([*work, "verify"]), Outcome.PROVEN

    def forecast(self) -> Forecast:
        """The waves if all goes well, with what would happen to each host."""
        schedule, forecast = self.schedule(), []
        while True:
            title, names = schedule.next_wave()
            if not names:
                break
            rows = []
            for name in names:
                what, outcome = self.expected_of(name)
                rows.append((name, what))
                schedule.record(name, outcome)
            forecast.append((title, rows))
        if schedule.waiting:
            forecast.append(
                ("Left untouched", [(name, schedule.why_left(name)) for name in schedule.waiting])
            )
        return forecast

    def run(self, display: Display) -> None:
        schedule, give_up = self.schedule(), time.monotonic() + self.policy.wait
        while True:
            title, names = schedule.next_wave()
            if not names:
                if schedule.spent or not schedule.busy or time.monotonic() >= give_up:
                    break
                display.announce(f"Waiting for {', '.join(schedule.busy)}")
                time.sleep(max(0, min(RETRY_SECONDS, self.policy.wait / 20, give_up - time.monotonic())))
                schedule.retry_busy()
                continue
            display.announce(f"{title}: {', '.join(names)}")
            self.run_wave(names, schedule, display)
        for name in schedule.waiting:
            left = Finding(Level.NOTE, f"Left untouched: {schedule.why_left(name)}.")
            report = self.reports[name]
            self.reports[name] = replace(
                report,
                status=HostStatus.DEFERRED if report.status == HostStatus.OK else report.status,
                changes=(),
                findings=(left,),
            )

    def run_wave(self, names: list[str], schedule: waves.Schedule, display: Display) -> None:
        turns = {
            name: HostRollout(self.sessions[name], self.goals[name], self.policy.timeouts) for name in names
        }
        self.reports |= across(
            (self.sessions[name] for name in names), lambda session: turns[session.name].run(), display
        )
        for name in names:
            self.sessions[name].log_in_afresh()
            schedule.record(name, turns[name].outcome)
