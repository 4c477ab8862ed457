"""One host's part in a roll-out: apply, reboot if it must, verify, and go back if we broke it."""

from dataclasses import dataclass, replace

from rocmfleet.fleet.rollout import reboot
from rocmfleet.fleet.rollout.reboot import RebootTimeouts, reboot_blockers
from rocmfleet.fleet.rollout.waves import Outcome
from rocmfleet.fleet.session import Session, who
from rocmfleet.fleet.verification import verify
from rocmfleet.host import transaction
from rocmfleet.host.errors import DeferredError, HostError
from rocmfleet.host.records import Baseline, Rejection, RejectionCause
from rocmfleet.plan.model.goals import Apply, Rollback
from rocmfleet.plan.model.results import (
    Cause,
    Change,
    Finding,
    HostStatus,
    Level,
    Result,
    UnfinishedError,
    status_after,
)
from rocmfleet.plan.planner import Plan
from rocmfleet.report.model import HostReport, report_of


def faults(report: HostReport) -> list[str]:
    return sorted({check.fault for check in report.checks if check.result == Result.FAILED})


def is_proven(plan: Plan) -> bool:
    return plan.snapshot.state["proven"] == plan.key and not (plan.changes or plan.reboot)


def noted_baseline(plan: Plan, goal: Apply) -> Baseline | None:
    """What an earlier roll-out of this profile noted before it changed the host."""
    baseline = plan.snapshot.state["baseline"]
    return baseline if baseline and baseline["profile"] == goal.profile.digest else None


@dataclass
class HostRollout:
    session: Session
    goal: Apply
    timeouts: RebootTimeouts
    outcome: Outcome = Outcome.NO_PROOF
    changes: tuple[Change, ...] | None = None
    """What this roll-out has changed here, once it has tried to."""
    baseline: Baseline | None = None
    """None if this roll-out has nothing to do here but verify."""

    def report(self, plan: Plan, status: HostStatus, *findings: Finding) -> HostReport:
        report = report_of(self.session.name, plan)
        return replace(
            report,
            status=status,
            changes=report.changes if self.changes is None else self.changes,
            findings=(*report.findings, *findings),
        )

    def verified(self, plan: Plan) -> HostReport:
        report = report_of(self.session.name, plan, verify(self.session, plan, self.goal.profile))
        return replace(report, changes=self.changes or ())

    def defer(
        self, plan: Plan, outcome: Outcome, why: str, hint: str = "Run again later, or give --wait."
    ) -> HostReport:
        self.outcome = outcome
        return self.report(plan, HostStatus.DEFERRED, Finding(Level.NOTE, f"Deferred: {why}.", hint))

    def go_back(self, failed: HostReport, why: str) -> HostReport:
        """Roll the host back to its baseline, and report how it is there."""
        self.outcome, session = Outcome.FAILED, self.session
        if not self.baseline:
            return replace(failed, status=HostStatus.FAILED)
        session.log_in_afresh()
        rejection = Rejection(cause=RejectionCause.ROLLOUT, message=f"it failed in a roll-out: {why}")
        back = session.plan(Rollback(self.baseline["back_to"], rejection, self.goal.catalogue))
        if back.blocked:
            return replace(failed, status=HostStatus.FAILED, findings=(*failed.findings, *back.findings))
        back = session.apply(back)
        try:
            if back.reboot and not reboot_blockers(session, back, self.goal.profile):
                reboot.reboot(session, back, self.timeouts)
                back = session.plan(back.goal)
        except HostError as error:
            failed = replace(
                failed, findings=(*failed.findings, Finding(Level.ERROR, error.message, error.hint))
            )
        if not session.snapshot:
            return replace(failed, status=HostStatus.FAILED)
        still_failing = faults(self.verified(back))
        if back.reboot:
            there = "which needs a reboot"
        elif still_failing:
            there = f"which still fails {', '.join(still_failing)}"
        else:
            there = "which passes its checks"
        message = f"Rolled back to generation {back.snapshot.state['current']}, {there}."
        told = Finding(Level.ERROR, message, "Correct the profile, then run again.")
        return replace(failed, status=HostStatus.ROLLED_BACK, findings=(*failed.findings, told))

    def conclude(self, plan: Plan) -> HostReport:
        """Verify the host, and decide what it proves."""
        report, self.outcome = self.verified(plan), Outcome.NO_PROOF
        new_faults = [
            fault for fault in faults(report) if self.baseline and fault not in self.baseline["faults"]
        ]
        if new_faults:
            return self.go_back(report, ", ".join(new_faults))
        if faults(report):
            message = (
                "The host had these faults before this roll-out, "
                "so it is not rolled back, and proves nothing."
            )
            return replace(report, findings=(*report.findings, Finding(Level.WARNING, message)))
        unrun = [check for check in report.checks if check.is_workload and check.result == Result.NOT_CHECKED]
        if unrun and all(check.cause == Cause.BUSY for check in unrun):
            self.outcome = Outcome.BUSY
        elif unrun or plan.reboot or plan.blocked:
            self.outcome = Outcome.ON_HOLD
        else:
            self.session.connection.call(transaction.note_proof, who(), plan.key)
            self.outcome = Outcome.PROVEN
        return report

    def record_baseline(self, plan: Plan) -> None:
        """Note what fails before we touch the host, and where back is. An earlier run may have."""
        self.baseline = noted_baseline(plan, self.goal)
        if self.baseline or not (plan.changes or plan.reboot):
            return
        # A generation that `apply` began, or left waiting for a reboot, is on trial here too.
        generation, back_to = plan.snapshot.generation, plan.snapshot.state["current"]
        if generation and generation["desired"] == plan.desired.data:
            back_to = generation["parent"]
        self.baseline = Baseline(
            profile=self.goal.profile.digest, faults=faults(self.verified(plan)), back_to=back_to
        )
        if not plan.changes:
            self.session.connection.call(transaction.note_baseline, self.baseline)

    def after_failure(self, plan: Plan, error: HostError) -> HostReport:
        """Go back from a change that began and did not end. Mending drift has nowhere to go back to."""
        self.session.log_in_afresh()
        if status_after(error) == HostStatus.DEFERRED:
            return self.defer(plan, Outcome.BUSY, error.message.rstrip("."))
        if status_after(error) == HostStatus.UNREACHABLE or plan.applied:
            raise error
        if self.session.look().state["serial"] == plan.snapshot.state["serial"]:
            raise error
        failed = self.report(plan, HostStatus.FAILED, Finding(Level.ERROR, error.message, error.hint))
        return self.go_back(failed, "the change did not go through")

    def restart(self, plan: Plan) -> HostReport:
        reboot.require_ready(self.session, plan)
        try:
            reboot.reboot(self.session, plan, self.timeouts)
        except DeferredError as error:
            return self.defer(plan, Outcome.BUSY, error.message.rstrip("."))
        plan = self.session.plan(replace(self.goal, retry=False))
        if plan.snapshot.state["fallback"]:
            return self.report(plan, HostStatus.ROLLED_BACK)
        if plan.blocked:
            return self.go_back(
                self.report(plan, HostStatus.FAILED), "after the reboot it no longer fits its profile"
            )
        if reboot.gpus_up(plan.snapshot):
            # Masks and per-node overrides follow KFD's numbers, which a boot can change.
            plan = self.session.apply(plan, self.baseline)
        return self.conclude(plan)

    def change(self, plan: Plan) -> HostReport:
        blockers = reboot_blockers(self.session, plan, self.goal.profile)
        if blockers.temporary:
            return self.defer(plan, Outcome.BUSY, blockers.temporary)
        self.record_baseline(plan)
        self.outcome = Outcome.FAILED
        try:
            plan = self.session.apply(plan, self.baseline)
        except HostError as error:
            self.changes = self.session.changes_made
            return self.after_failure(plan, error)
        self.changes = self.session.changes_made
        if plan.reboot and blockers.permanent:
            why = f"it needs a reboot, and {blockers.permanent}"
            return self.defer(plan, Outcome.ON_HOLD, why, "Reboot it by hand, then run again.")
        return self.restart(plan) if plan.reboot else self.conclude(plan)

    def run(self) -> HostReport:
        try:
            plan = self.session.plan(self.goal)
            if plan.blocked:
                self.outcome = Outcome.BUSY if plan.blocked == HostStatus.DEFERRED else Outcome.NO_PROOF
                return report_of(self.session.name, plan)
            return self.change(plan)
        except HostError as error:
            if not self.changes or isinstance(error, UnfinishedError):
                raise
            # A reboot or a check has failed after the change was made.
            raise UnfinishedError(error, self.changes, self.session.generation_entered) from None
        finally:
            self.session.connection.disconnect()
