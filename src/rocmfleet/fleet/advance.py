"""One host's part in a roll-out: apply, reboot if it must, verify, and go back if we broke it."""

from dataclasses import dataclass, field, replace
from typing import Any

from rocmfleet.fleet import reboot
from rocmfleet.fleet.reboot import Patience
from rocmfleet.fleet.session import Session, who
from rocmfleet.fleet.verification import verify
from rocmfleet.fleet.waves import Outcome
from rocmfleet.host.wire import HostError
from rocmfleet.plan.goals import Apply, Rollback
from rocmfleet.plan.planner import Plan
from rocmfleet.plan.results import Change, Finding, UnfinishedError
from rocmfleet.report.model import HostReport, report_of
from rocmfleet.verify import workloads

FAILED = "it failed in a roll-out"
NEEDS_A_PERSON = "needs a passphrase"


def faults(report: HostReport) -> list[str]:
    return sorted({check.fault for check in report.checks if check.result == "failed"})


def is_proven(plan: Plan) -> bool:
    noted = plan.snapshot.state["rollout"]
    return bool(noted.get("key") == plan.key) and not (plan.changes or plan.reboot)


def hindrances(session: Session, plan: Plan, goal: Apply) -> tuple[str, str]:
    """Why the host is not to be rebooted by us at all, and why not just now."""
    if not plan.reboot:
        return "", ""
    reboot.require_ready(session, plan)
    found = reboot.obstacles(session)
    lasting = reboot.never(plan, manual=goal.profile.manual_reboot) or next(
        (one for one in found if NEEDS_A_PERSON in one), ""
    )
    return lasting, "" if lasting else "; ".join(found)


@dataclass
class Advance:
    session: Session
    goal: Apply
    patience: Patience
    outcome: Outcome = "no-proof"
    changes: tuple[Change, ...] | None = None
    """What this roll-out has changed here, once it has tried to."""
    before: dict[str, Any] = field(default_factory=dict)
    """Empty if this roll-out has nothing to do here but verify."""

    def report(self, plan: Plan, state: str, *findings: Finding) -> HostReport:
        found = report_of(self.session.name, plan)
        return replace(
            found,
            state=state,
            changes=found.changes if self.changes is None else self.changes,
            findings=(*found.findings, *findings),
        )

    def verified(self, plan: Plan) -> HostReport:
        found = report_of(self.session.name, plan, verify(self.session, plan, self.goal.profile))
        return replace(found, changes=self.changes or ())

    def defer(
        self, plan: Plan, outcome: Outcome, why: str, hint: str = "Run again later, or give --wait."
    ) -> HostReport:
        self.outcome = outcome
        return self.report(plan, "deferred", Finding("note", f"Deferred: {why}.", hint))

    def go_back(self, failed: HostReport, why: str) -> HostReport:
        self.outcome, session = "failed", self.session
        session.log_in_afresh()
        back = session.plan(Rollback(self.before["back_to"], f"{FAILED}: {why}", self.goal.catalogue))
        if back.held:
            return replace(failed, state="failed", findings=(*failed.findings, *back.findings))
        back = session.apply(back)
        try:
            if back.reboot and not any(hindrances(session, back, self.goal)):
                reboot.reboot(session, back, self.patience)
                back = session.plan(back.goal)
        except HostError as error:
            failed = replace(failed, findings=(*failed.findings, Finding("error", error.message, error.hint)))
        if not session.facts:
            return replace(failed, state="failed")
        still = faults(self.verified(back))
        after = (
            "it needs a reboot to get there"
            if back.reboot
            else f"it still fails {', '.join(still)}"
            if still
            else "there it verifies"
        )
        told = Finding(
            "error",
            f"Rolled back to generation {back.snapshot.state['current']}; {after}.",
            "Mend the profile, then run again.",
        )
        return replace(failed, state="rolled-back", findings=(*failed.findings, told))

    def conclude(self, plan: Plan) -> HostReport:
        report, self.outcome = self.verified(plan), "no-proof"
        ours = [fault for fault in faults(report) if self.before and fault not in self.before["faults"]]
        if ours:
            return self.go_back(report, ", ".join(ours))
        if faults(report):
            old = Finding(
                "warning",
                "The host had these faults before this roll-out, so it is not rolled back, "
                "and proves nothing.",
            )
            return replace(report, findings=(*report.findings, old))
        unrun = [
            one
            for one in report.checks
            if one.result == "not-checked" and one.name.startswith((workloads.WORKLOAD, workloads.COMMAND))
        ]
        if unrun or plan.reboot or plan.held:
            self.outcome = (
                "busy" if unrun and all(one.cause == workloads.BUSY for one in unrun) else "on-hold"
            )
            return report
        self.note({"key": plan.key, "proven": True})
        self.outcome = "proven"
        return report

    def take_stock(self, plan: Plan) -> None:
        """Note what fails before we touch the host, and where back is. An earlier run may have."""
        state = plan.snapshot.state
        if state["rollout"].get("profile") == self.goal.profile.digest:
            self.before = state["rollout"]
        elif plan.changes or plan.reboot:
            # A generation that `apply` began, or left waiting for a reboot, is on trial here too.
            generation = plan.snapshot.generation
            taken = generation is not None and generation["desired"] == plan.desired.data
            back_to = generation["parent"] if generation and taken else state["current"]
            self.before = {
                "profile": self.goal.profile.digest,
                "faults": faults(self.verified(plan)),
                "back_to": back_to,
            }
            if not plan.changes:
                self.note(self.before)

    def note(self, progress: dict[str, Any]) -> None:
        self.session.connection.call("transaction.note_rollout", who=who(), progress_made=progress)

    def after_failure(self, plan: Plan, error: HostError) -> HostReport:
        """Go back from a change that began and did not end. Mending drift has nowhere to go back to."""
        self.session.log_in_afresh()
        if error.state == "deferred":
            return self.defer(plan, "busy", error.message.rstrip("."))
        if (
            error.state == "unreachable"
            or plan.applied
            or self.session.look().state["serial"] == plan.snapshot.state["serial"]
        ):
            raise error
        failed = self.report(plan, "failed", Finding("error", error.message, error.hint))
        return self.go_back(failed, "the change did not go through")

    def restart(self, plan: Plan) -> HostReport:
        reboot.require_ready(self.session, plan)
        try:
            reboot.reboot(self.session, plan, self.patience)
        except HostError as error:
            if error.state != "deferred":
                raise
            return self.defer(plan, "busy", error.message.rstrip("."))
        plan = self.session.plan(replace(self.goal, retry=False))
        if plan.snapshot.state["fallback"]:
            return self.report(plan, "rolled-back")
        if plan.held:
            return self.go_back(self.report(plan, "failed"), "after the reboot it no longer fits its profile")
        if reboot.gpus_up(plan.snapshot):
            # Masks and per-node overrides follow KFD's numbers, which a boot can change.
            plan = self.session.apply(plan, self.before)
        return self.conclude(plan)

    def change(self, plan: Plan) -> HostReport:
        lasting, passing = hindrances(self.session, plan, self.goal)
        if passing:
            return self.defer(plan, "busy", passing)
        self.take_stock(plan)
        self.outcome = "failed"
        try:
            plan = self.session.apply(plan, self.before)
        except HostError as error:
            self.changes = self.session.changes_made
            return self.after_failure(plan, error)
        self.changes = self.session.changes_made
        if plan.reboot and lasting:
            return self.defer(
                plan, "on-hold", f"it needs a reboot, and {lasting}", "Reboot it by hand, then run again."
            )
        return self.restart(plan) if plan.reboot else self.conclude(plan)

    def run(self) -> HostReport:
        try:
            plan = self.session.plan(self.goal)
            if plan.held:
                self.outcome = "busy" if plan.held == "deferred" else "no-proof"
                return report_of(self.session.name, plan)
            return self.change(plan)
        except HostError as error:
            if not self.changes or isinstance(error, UnfinishedError):
                raise
            # A reboot or a check has failed after the change was made.
            raise UnfinishedError(error, self.changes, self.session.generation_entered) from None
        finally:
            self.session.connection.disconnect()
