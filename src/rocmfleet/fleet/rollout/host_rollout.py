"""Making the steps of one host's turn."""

from contextlib import suppress
from dataclasses import replace

from rocmfleet.fleet import verification
from rocmfleet.fleet.rollout import reboot
from rocmfleet.fleet.rollout.reboot import RebootTimeouts
from rocmfleet.fleet.rollout.sighting import Sighting, sight
from rocmfleet.fleet.session import Session
from rocmfleet.host import transaction
from rocmfleet.host.checks import kernel_log
from rocmfleet.host.checks.records import OwnSettings
from rocmfleet.host.errors import DeferredError, HostError
from rocmfleet.host.records import BadKernel
from rocmfleet.host.store import bookkeeping, lease
from rocmfleet.plan.model.goals import Apply, Rollback
from rocmfleet.plan.model.results import Change, Check, Finding, HostStatus, refusal_in
from rocmfleet.plan.planner import Plan
from rocmfleet.rollout import steps, verdicts
from rocmfleet.rollout.schedule import Schedule
from rocmfleet.rollout.steps import Reply, Step
from rocmfleet.rollout.views import View
from rocmfleet.verify import attribution, installation


class HostRollout:
    """The host as a turn acts on it. It keeps what the report will need."""

    sighting: Sighting

    def __init__(self, session: Session, goal: Apply, schedule: Schedule, timeouts: RebootTimeouts) -> None:
        self.session, self.goal, self.schedule, self.timeouts = session, goal, schedule, timeouts
        self.token = session.run.holder["token"]
        self.changes: tuple[Change, ...] | None = None
        """What this turn has changed, once it has tried to."""
        self.troubles: list[Finding] = []
        """Of steps that the host carried on past."""
        self.verified: list[Check | Finding] = []
        """What the checks showed with the change."""
        self.examined: verdicts.Verdict | None = None
        """What they last showed without it: before the change, or after the host went back."""
        self.has_rebooted = False
        self.may_retry, self.must_retry = True, False
        self.last_view: View | None = None

    def reply(self) -> Reply:
        goal = replace(self.goal, retry=self.must_retry)
        self.sighting = sight(
            self.session, goal, self.schedule, may_retry=self.may_retry, earlier=self.last_view
        )
        self.last_view = self.sighting.view
        return Reply(self.sighting.view)

    def renew_lease(self, seconds: float = lease.SECONDS) -> None:
        self.session.connection.call(lease.renew, self.token, seconds)

    def look(self, *, retry: bool) -> Reply:
        session, self.must_retry = self.session, retry
        if session.has_lease:
            session.log_in_afresh()
            self.renew_lease()
            return self.reply()
        before = session.look(self.goal)
        if not session.rival(before):
            abandoned = session.lease_rights(before)["abandoned"]
            session.has_lease = not session.connection.call(lease.take, session.run.holder, abandoned)
            session.look(self.goal)  # Nobody else changes it from here on.
            if not session.has_lease:
                raise DeferredError("Another roll-out has just taken this host.", "Run again later.")
        return self.reply()

    def release(self, *, is_reachable: bool) -> None:
        """Give the lease back. Where that cannot be done, it runs out."""
        with suppress(HostError):
            if self.session.has_lease and is_reachable:
                self.session.connection.call(lease.release, self.token)
        self.session.has_lease = False

    def check(self, plan: Plan, *, with_own_files: bool) -> tuple[verdicts.Verdict, list[Check | Finding]]:
        """Run every check in a fresh login. A user's own files cannot hide the profile's variables."""
        session, profile, state = self.session, self.goal.profile, plan.snapshot.state
        session.renew_stale_login()
        self.renew_lease()
        ignoring: OwnSettings = {"all": not with_own_files, "names": list(plan.desired.variables)}
        before = session.connection.call(kernel_log.read_with_owners)
        found = verification.run_checks(session, plan, profile, ignoring)
        jobs, ran = verification.run_workloads(session, plan, profile, ignoring)
        known = attribution.Circumstances(
            state["log_mark"], plan.snapshot.boot_id, bookkeeping.has_unproven_boot(state), self.has_rebooted
        )
        later = session.connection.call(kernel_log.read_with_owners)
        found += [*jobs, *attribution.judge(before, later, known, ran_jobs=ran)]
        checks = [*plan.checks, *(one for one in found if isinstance(one, Check))]
        verdict, warnings = verdicts.judge(checks, self.schedule.rules.ignored)
        return verdict, [*verdict.checks, *(one for one in found if isinstance(one, Finding)), *warnings]

    def examine(self) -> Reply:
        present = verification.present_plan(self.session, self.sighting.plan)
        if present.blocked:  # Its generation cannot even be compared with it.
            return Reply(self.sighting.view, verdicts.Verdict((installation.unexamined(),)))
        self.examined, _ = self.check(present, with_own_files=True)
        generation, chosen = present.snapshot.generation, self.goal.profile.data.get("checks")
        return Reply(
            self.sighting.view,
            self.examined,
            is_in_effect=not (present.reboot or present.snapshot.state["unfinished"]),
            has_new_checks=generation is not None and generation["profile"].get("checks") != chosen,
        )

    def verify(self, *, with_own_files: bool) -> Reply:
        verdict, found = self.check(self.sighting.plan, with_own_files=with_own_files)
        self.verified = self.verified or found  # A second try only confirms the first.
        return Reply(self.sighting.view, verdict)

    def carry_out(self, plan: Plan) -> None:
        if plan.blocked == HostStatus.DEFERRED:
            raise DeferredError(plan.deferral, "Run again later.")
        if plan.blocked:
            raise refusal_in(plan.findings)
        after = self.session.apply(plan)
        standing = self.session.plan(after.goal).findings
        self.troubles += [finding for finding in after.findings if finding not in standing]

    def change(self, step: steps.Change) -> Reply:
        session, plan = self.session, self.sighting.plan
        self.renew_lease()
        if step.baseline:
            session.connection.call(transaction.note_baseline, self.token, step.baseline)
            session.look(plan.goal)
            plan = session.plan(plan.goal)
        self.may_retry = self.must_retry = False
        self.examined = None
        if plan.changes:
            self.verified = []
        session.changes_made = ()
        try:
            self.carry_out(plan)
        finally:
            made = map(Change.without_steps, session.changes_made)
            self.changes = tuple(dict.fromkeys((*(self.changes or ()), *made)))
        return self.reply()

    def restart(self) -> Reply:
        if self.sighting.refusal:
            raise self.sighting.refusal
        self.renew_lease(self.timeouts.reboot + lease.SECONDS)
        reboot.reboot(self.session, self.sighting.acting, self.goal.profile, self.timeouts)
        self.has_rebooted = True
        self.renew_lease()
        return self.reply()

    def record(self, step: steps.Record) -> Reply:
        session, plan = self.session, self.sighting.plan
        if step.proof and not plan.changes:
            session.apply(plan)  # The host may have notes to keep, such as the profile's new wording.
        session.connection.call(transaction.note_verdict, self.token, session.run.author(), step.proof)
        session.look(self.goal)
        return self.reply()

    def go_back(self, step: steps.GoBack) -> Reply:
        self.session.log_in_afresh()
        self.renew_lease()
        self.examined, self.may_retry = None, False
        goal, view = Rollback(step.to, step.rejection, self.goal.catalogue), self.sighting.view
        if step.kernel:
            message = f"with the kernel {view.running}, {step.rejection['message']}"
            bad = BadKernel(
                version=view.running,
                good=step.kernel,
                generation=view.state["current"],
                rejection={**step.rejection, "message": message},
            )
            goal = replace(goal, bad_kernel=bad)
        self.carry_out(self.session.plan(goal))
        return self.reply()

    def perform(self, step: Step) -> Reply:
        match step:
            case steps.Look():
                return self.look(retry=step.retry)
            case steps.Examine():
                return self.examine()
            case steps.Change():
                return self.change(step)
            case steps.Reboot():
                return self.restart()
            case steps.Verify():
                return self.verify(with_own_files=step.with_own_files)
            case steps.Record():
                return self.record(step)
            case steps.GoBack():
                return self.go_back(step)
