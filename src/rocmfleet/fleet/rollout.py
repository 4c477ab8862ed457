"""A roll-out over a fleet. All that it remembers is on the hosts, so a rerun carries on."""

import copy
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from rocmfleet.fleet import waves
from rocmfleet.fleet.advance import FAILED, Advance, hindrances, is_proven
from rocmfleet.fleet.reboot import Patience
from rocmfleet.fleet.runs import Display, across
from rocmfleet.fleet.session import Session
from rocmfleet.plan.goals import Apply
from rocmfleet.plan.planner import Plan
from rocmfleet.plan.results import Finding
from rocmfleet.report.model import HostReport, report_of

RETRY_SECONDS = 30


@dataclass(frozen=True)
class Policy:
    waves: str
    max_failures: str
    wait: float
    patience: Patience


def group_of(plan: Plan, goal: Apply) -> Hashable:
    return tuple(sorted(gpu.gfx for gpu in plan.snapshot.gpus)), goal.profile.digest


def failed_before(plan: Plan) -> bool:
    """By a roll-out or a trial boot; a rollback by hand concerns that host alone."""
    return str(plan.snapshot.state["rejected"].get(plan.key)).startswith((FAILED, "its trial boot"))


class Rollout:
    def __init__(self, sessions: Sequence[Session], goals: Mapping[str, Apply], policy: Policy) -> None:
        self.sessions = {session.name: session for session in sessions}
        self.goals, self.policy = goals, policy
        self.plans: dict[str, Plan] = {}
        self.hindered: dict[str, tuple[str, str]] = {}
        self.reports: dict[str, HostReport] = {}
        self.sizes = waves.sizes(policy.waves, len(sessions))
        self.budget = int(waves.share(policy.max_failures, len(sessions), "--max-failures"))

    def survey(self, display: Display) -> None:
        def look(session: Session) -> HostReport:
            try:
                plan = session.plan(self.goals[session.name])
                if not plan.held:
                    self.hindered[session.name] = hindrances(session, plan, self.goals[session.name])
                self.plans[session.name] = plan
                return report_of(session.name, plan, status=True)
            finally:
                session.log_in_afresh()  # Its turn may be an hour away.

        self.reports = across(self.sessions.values(), look, display)

    def schedule(self) -> waves.Schedule:
        plans = {name: self.plans[name] for name in self.sessions if name in self.plans}
        schedule = waves.Schedule(
            {name: group_of(plan, self.goals[name]) for name, plan in plans.items()}, self.sizes, self.budget
        )
        for name, plan in plans.items():
            if not plan.held and is_proven(plan):
                schedule.record(name, "proven")
            elif plan.held in ("", "deferred"):
                schedule.waiting.append(name)
        for name, plan in plans.items():
            if plan.held == "rolled-back" and failed_before(plan):
                schedule.record(name, "failed")
        # The best canary is free, and best of all one that an earlier run has begun with.
        schedule.waiting.sort(
            key=lambda name: (
                bool(plans[name].held) or any(self.hindered[name]),
                plans[name].snapshot.state["rollout"].get("profile") != self.goals[name].profile.digest,
            )
        )
        return schedule

    def forecast(self) -> list[tuple[str, list[tuple[str, str]]]]:
        """The waves if all goes well, with what would happen to each host."""
        schedule, found = copy.deepcopy(self.schedule()), []
        while (wave := schedule.next_wave())[1]:
            rows = []
            for name in wave[1]:
                plan, (lasting, passing) = (
                    self.plans[name],
                    self.hindered.get(name, ("", "the GPU is in use")),
                )
                work = ["apply"] * bool(plan.changes) + ["reboot"] * plan.reboot + ["verify"]
                rows.append(
                    (
                        name,
                        f"deferred: {passing}"
                        if passing
                        else f"apply, then deferred: {lasting}"
                        if lasting
                        else ", ".join(work),
                    )
                )
                schedule.record(name, "busy" if passing else "on-hold" if lasting else "proven")
            found.append((wave[0], rows))
        left = [(name, schedule.why_left(name)) for name in schedule.waiting]
        return found + ([("Left untouched", left)] if left else [])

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
            left = Finding("note", f"Left untouched: {schedule.why_left(name)}.")
            report = self.reports[name]
            self.reports[name] = replace(
                report,
                state="deferred" if report.state == "ok" else report.state,
                changes=(),
                findings=(left,),
            )

    def run_wave(self, names: list[str], schedule: waves.Schedule, display: Display) -> None:
        advances = {
            name: Advance(self.sessions[name], self.goals[name], self.policy.patience) for name in names
        }
        self.reports |= across(
            (self.sessions[name] for name in names), lambda session: advances[session.name].run(), display
        )
        for name in names:
            self.sessions[name].log_in_afresh()
            schedule.record(name, advances[name].outcome)
