"""`verify` for one host."""

import time
from dataclasses import replace

from rocmfleet.fleet.session import Session
from rocmfleet.fleet.transport.connection import Connection
from rocmfleet.host.checks import inspection, jobs, soak
from rocmfleet.host.checks import kernel_log as host_log
from rocmfleet.host.checks.records import NOTHING, OwnSettings, RoundRequest, Soak
from rocmfleet.host.errors import UnreachableError
from rocmfleet.plan.model.goals import Apply, Rollback
from rocmfleet.plan.model.results import Check, Finding, HostStatus, Result
from rocmfleet.plan.planner import Plan
from rocmfleet.profile.model import Profile
from rocmfleet.report.model import HostReport, report_of
from rocmfleet.verify import installation, kernel_log, workloads

NONE_CHOSEN = "the profile chooses none under `checks`"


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


def run_checks(
    session: Session, plan: Plan, profile: Profile, ignoring: OwnSettings = NOTHING
) -> list[Check | Finding]:
    """Make the installation checks."""
    session.connection.progress("verifying")
    request = installation.request(plan, profile, ignoring, over_ssh=session.connection.is_ssh)
    return installation.judge(plan, session.connection.call(inspection.inspect, request))


def run_workloads(
    session: Session, plan: Plan, profile: Profile, ignoring: OwnSettings = NOTHING
) -> tuple[list[Check], bool]:
    """Run the profile's workloads and commands once, and say whether any of them ran."""
    request = workloads.request(plan, profile.checks, ignoring)
    if not request["jobs"]:
        return [Check("workloads", Result.SKIPPED, NONE_CHOSEN)], False
    ran = session.connection.call(jobs.run_round, request)
    checks = workloads.judge_round(request, ran, installation.adviser(plan))
    return checks, any(check.result != Result.NOT_CHECKED for check in checks)


def soak_workloads(session: Session, plan: Plan, profile: Profile, seconds: float) -> list[Check | Finding]:
    request = workloads.request(plan, profile.checks, NOTHING)
    if not request["jobs"]:
        return [Check("workloads", Result.NOT_CHECKED, NONE_CHOSEN)]
    soaked = run_soak(session.connection, request, seconds)
    return workloads.judge_soak(request, soaked, installation.adviser(plan))


def verify(session: Session, plan: Plan, profile: Profile, soak_seconds: float = 0) -> list[Check | Finding]:
    """Check what the plan's own checks do not show. `plan` may be for an earlier generation."""
    if plan.blocked:
        return []
    session.renew_stale_login()
    verdicts = run_checks(session, plan, profile)
    log = session.connection.call(host_log.lines)
    verdicts += kernel_log.judge(kernel_log.WHOLE, log)
    if soak_seconds:
        return verdicts + soak_workloads(session, plan, profile, soak_seconds)
    checks, ran = run_workloads(session, plan, profile)
    verdicts += checks
    if ran:
        during = host_log.added(log, session.connection.call(host_log.lines))
        verdicts += kernel_log.judge(kernel_log.DURING, during)
    return verdicts


def present_plan(session: Session, plan: Plan) -> Plan:
    """The host against the generation that it has, whatever its profile now says."""
    return session.plan(Rollback(plan.snapshot.state["current"], as_stored=True))


def prove(session: Session, goal: Apply, soak_seconds: float = 0) -> HostReport:
    """Verify a host against its profile. One that will not take that is verified at the generation it has."""
    plan = session.plan(goal)
    if not plan.blocked:
        return report_of(session.name, plan, verify(session, plan, goal.profile, soak_seconds))
    present = present_plan(session, plan)
    report = report_of(session.name, present, verify(session, present, goal.profile, soak_seconds))
    status = plan.blocked
    if status == HostStatus.DEFERRED and report.status == HostStatus.FAILED:
        status = HostStatus.FAILED
    return replace(
        report, status=status, profile=goal.profile.name, findings=(*plan.findings, *report.findings)
    )
