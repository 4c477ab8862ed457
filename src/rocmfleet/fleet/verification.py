"""`verify` for one host."""

import json
from dataclasses import replace

from rocmfleet.fleet.session import Session
from rocmfleet.plan.goals import Apply, Rollback
from rocmfleet.plan.planner import Plan
from rocmfleet.plan.results import Check, Finding
from rocmfleet.profile.model import Profile
from rocmfleet.report.model import HostReport, report_of
from rocmfleet.verify import installation, workloads


def computing(session: Session, plan: Plan, profile: Profile, soak: float) -> list[Check | Finding]:
    request, adviser = workloads.request(plan, profile.checks), installation.adviser(plan)
    if not request["jobs"]:
        return [
            Check(
                "workloads", "not-checked" if soak else "skipped", "the profile chooses none under `checks`"
            )
        ]
    if soak:
        return workloads.judge_soak(session.soak(request, soak), adviser)
    return workloads.judge_round(
        json.loads(session.connection.call("jobs.run_round", request=request)["round"]), adviser
    )


def verify(session: Session, plan: Plan, profile: Profile, soak: float = 0) -> list[Check | Finding]:
    """What the plan's own checks do not show. `plan` may be for a generation other than the profile's."""
    if session.changed_since_login:
        session.log_in_afresh()
    if plan.held:
        return []
    session.connection.progress("verifying")
    question = installation.question(plan, profile)
    found = installation.judge(plan, json.loads(session.ask([question])[question]))
    return [*found, *computing(session, plan, profile, soak)]


def prove(session: Session, goal: Apply, soak: float = 0) -> HostReport:
    plan = session.plan(goal)
    if not plan.held:
        return report_of(session.name, plan, verify(session, plan, goal.profile, soak))
    # A host that will not take its profile is verified at the generation that it has.
    present = session.plan(Rollback(plan.snapshot.state["current"], as_stored=True))
    found = report_of(session.name, present, verify(session, present, goal.profile, soak))
    state = found.state if (plan.held, found.state) == ("deferred", "failed") else plan.held
    return replace(found, state=state, profile=goal.profile.name, findings=(*plan.findings, *found.findings))
