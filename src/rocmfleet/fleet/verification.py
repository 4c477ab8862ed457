"""`verify` for one host."""

import time
from dataclasses import replace

from rocmfleet.fleet.session import Session
from rocmfleet.fleet.transport.connection import Connection
from rocmfleet.host.checks import inspection, jobs, soak
from rocmfleet.host.checks.records import RoundRequest, Soak
from rocmfleet.host.errors import UnreachableError
from rocmfleet.plan.model.goals import Apply, Rollback
from rocmfleet.plan.model.results import Check, Finding, HostStatus, Result
from rocmfleet.plan.planner import Plan
from rocmfleet.profile.model import Profile
from rocmfleet.report.model import HostReport, report_of
from rocmfleet.verify import installation, workloads


def run_soak(connection: Connection, request: RoundRequest, seconds: float) -> Soak:
    """The host runs it alone; this only looks in, over a new connection whenever one is lost."""
    connection.call(soak.start, request, seconds)
    started = time.monotonic()
    deadline = started + seconds + request["seconds"] * len(request["jobs"]) + 120
    while time.monotonic() < deadline:
        connection.progress(f"soaking, {time.monotonic() - started:.0f} of {seconds:.0f} s")
        try:
            if outcome := connection.call(soak.collect):
                connection.call(soak.clear)
                return outcome
        except UnreachableError:
            pass
        time.sleep(min(10, max(0.5, seconds / 30)))
    raise UnreachableError(
        "The soak's result could not be fetched.", "Run the same command again to collect it."
    )


def run_workloads(
    session: Session, plan: Plan, profile: Profile, soak_seconds: float
) -> list[Check | Finding]:
    request, adviser = workloads.request(plan, profile.checks), installation.adviser(plan)
    if not request["jobs"]:
        result = Result.NOT_CHECKED if soak_seconds else Result.SKIPPED
        return [Check("workloads", result, "the profile chooses none under `checks`")]
    if soak_seconds:
        return workloads.judge_soak(request, run_soak(session.connection, request, soak_seconds), adviser)
    return workloads.judge_round(request, session.connection.call(jobs.run_round, request), adviser)


def verify(session: Session, plan: Plan, profile: Profile, soak_seconds: float = 0) -> list[Check | Finding]:
    """Check what the plan's own checks do not show. `plan` may be for an earlier generation."""
    if session.changed_since_login:
        session.log_in_afresh()
    if plan.blocked:
        return []
    session.connection.progress("verifying")
    inspected = session.connection.call(inspection.inspect, installation.request(plan, profile))
    return [*installation.judge(plan, inspected), *run_workloads(session, plan, profile, soak_seconds)]


def prove(session: Session, goal: Apply, soak_seconds: float = 0) -> HostReport:
    """Verify a host against its profile. One that will not take that is verified at the generation it has."""
    plan = session.plan(goal)
    if not plan.blocked:
        return report_of(session.name, plan, verify(session, plan, goal.profile, soak_seconds))
    present = session.plan(Rollback(plan.snapshot.state["current"], as_stored=True))
    report = report_of(session.name, present, verify(session, present, goal.profile, soak_seconds))
    status = plan.blocked
    if status == HostStatus.DEFERRED and report.status == HostStatus.FAILED:
        status = HostStatus.FAILED
    return replace(
        report, status=status, profile=goal.profile.name, findings=(*plan.findings, *report.findings)
    )
