"""One host's turn, from taking its lease to its verdict.

A turn is a coroutine. It yields each step that it wants made, and is sent what the host then looks like,
or has the step's error thrown into it.
"""

from collections.abc import Generator
from dataclasses import replace
from enum import Enum, auto

from rocmfleet.host.errors import HostError
from rocmfleet.host.records import Baseline, Proof, Rejection, RejectionCause
from rocmfleet.host.store import generations
from rocmfleet.plan.model.results import Check, HostStatus, Result, status_after
from rocmfleet.rollout import baselines
from rocmfleet.rollout.positions import Position, Standing
from rocmfleet.rollout.schedule import Health, Schedule
from rocmfleet.rollout.steps import Change, Examine, GoBack, Look, Reboot, Record, Reply, Step, Verify
from rocmfleet.rollout.verdicts import LOG_CHECKS, Verdict
from rocmfleet.rollout.views import View


class Ending(Enum):
    AS_FOUND = auto()
    """There was nothing to do, or it was refused."""
    NOT_ADMITTED = auto()
    BUSY = auto()
    NEEDS_A_PERSON = auto()
    PROVEN = auto()
    UNPROVEN = auto()
    """It keeps its settings, and has not passed with them."""
    OLD_FAULTS = auto()
    NO_LONGER_RUNS = auto()
    FLAKY = auto()
    OWN_FILES = auto()
    WENT_BACK = auto()
    STUCK = auto()
    """It failed, and could not go back."""


SUSPICIOUS = (Ending.NO_LONGER_RUNS, Ending.FLAKY, Ending.OWN_FILES)
Steps = Generator[Step, Reply, Ending]


class Turn:
    view: View

    def __init__(self, schedule: Schedule, name: str, *, only_looking: bool) -> None:
        self.schedule, self.name, self.only_looking = schedule, name, only_looking
        self.is_admitted = self.is_rebooting = self.has_returned = False
        self.failures: list[Check] = []
        """The checks that the ending is about."""
        self.error: HostError | None = None
        """What made the host go back, or kept it from getting all the way."""

    def do(self, step: Step) -> Generator[Step, Reply, Reply]:
        reply = yield step
        self.view = reply.view
        self.schedule.learn(self.name, reply.view)
        return reply

    def run(self) -> Steps:
        """The whole turn. However it ends, the schedule learns where that leaves the host."""
        schedule, name = self.schedule, self.name
        try:
            ending = yield from self.advance()
        except HostError as error:
            schedule.finish(name, self.position_after(error))
            if status_after(error) == HostStatus.DEFERRED:
                schedule.busy.add(name)
            raise
        schedule.finish(name, self.position_at(ending))
        if ending == Ending.NOT_ADMITTED:
            schedule.pending.add(name)
        elif ending == Ending.BUSY:
            schedule.busy.add(name)
        return ending

    def position_at(self, ending: Ending) -> Position | None:
        position = self.view.position
        if self.view.obstacles.rival:
            return None
        if ending in SUSPICIOUS:
            return replace(position, standing=Standing.SUSPECT)
        if ending == Ending.STUCK:
            return replace(position, standing=Standing.BROKEN)
        if ending == Ending.NOT_ADMITTED and self.failures:
            return replace(position, standing=Standing.STAGED)
        return position

    def position_after(self, error: HostError) -> Position | None:
        """An error counts against the budget if the host had been exposed, unless it only says `later`."""
        claim = self.schedule.in_flight.get(self.name)
        if self.is_rebooting or not claim or status_after(error) == HostStatus.DEFERRED:
            return None
        return replace(claim, standing=Standing.BROKEN)

    def admit(self) -> bool:
        self.is_admitted = self.is_admitted or self.schedule.admit(self.name, only_looking=self.only_looking)
        return self.is_admitted

    def advance(self) -> Steps:
        """Take the host on from wherever it stands, which an earlier run may have left halfway."""
        yield from self.do(Look())
        view = self.view
        if view.obstacles.rival:
            return Ending.BUSY
        if not view.needs_turn:
            return Ending.AS_FOUND
        if view.standing == Standing.FAILED:
            yield from self.finish_going_back()
            return Ending.WENT_BACK
        if view.obstacles.unfit_to_boot and view.needs_reboot:
            return Ending.AS_FOUND
        if view.obstacles.temporary:
            return Ending.BUSY
        if view.needs_change:
            return (yield from self.change())
        if view.needs_reboot and not view.is_stranded:
            return Ending.NEEDS_A_PERSON
        return (yield from self.conclude(may_go_back=view.is_undoable))

    def change(self) -> Steps:
        """Check the host as it is, ask to be admitted, and then apply, reboot and conclude."""
        view, baseline = self.view, None
        if not view.has_settings or view.awaits_only_kernel:
            examined = yield from self.do(Examine())
            is_healthy = examined.verdict.is_clean or examined.verdict.is_only_busy
            health = Health.HEALTHY if is_healthy else Health.SICK
            if not self.is_admitted and self.schedule.passes_over(self.name, health):
                return Ending.NOT_ADMITTED
            baseline = baselines.after_examination(examined, is_fresh_boot=self.has_returned)
        elif view.can_go_back and not view.has_only_drift:
            baseline = baselines.inherited(view)
        if not self.admit():
            self.schedule.health.setdefault(self.name, Health.HEALTHY)
            return Ending.NOT_ADMITTED
        try:
            yield from self.do(Change(baseline))
            if self.view.needs_reboot:
                if self.view.obstacles.permanent:
                    return Ending.NEEDS_A_PERSON
                if self.view.obstacles.temporary:
                    return Ending.BUSY
                yield from self.reboot()
                if self.view.rejection:  # Its trial boot failed.
                    return Ending.WENT_BACK
                if self.view.has_changes and self.view.gpus_up and not self.view.is_refused:
                    # Masks and per-node overrides follow KFD's numbers, which a boot can change.
                    yield from self.do(Change(None))
        except HostError as error:
            return (yield from self.recover(error, view, may_go_back=bool(baseline)))
        return (yield from self.conclude(may_go_back=self.view.is_undoable and not view.has_only_drift))

    def recover(self, error: HostError, before: View, *, may_go_back: bool) -> Steps:
        """Go back from a change that began and did not end."""
        if self.is_rebooting or status_after(error) == HostStatus.UNREACHABLE:
            raise error
        yield from self.do(Look())
        self.error = error
        if status_after(error) == HostStatus.DEFERRED or self.view.obstacles.rival:
            return Ending.BUSY
        if not (may_go_back and self.view.has_begun and self.view.can_go_back):
            raise error
        if self.view.state["serial"] == before.state["serial"]:
            raise error
        return (yield from self.go_back("the change did not go through"))

    def reboot(self) -> Generator[Step, Reply, None]:
        self.schedule.before_reboot(self.name, self.schedule.in_flight.get(self.name, self.view.position))
        self.is_rebooting = True
        try:
            yield from self.do(Reboot())
        except HostError as error:
            if status_after(error) in (HostStatus.DEFERRED, HostStatus.REFUSED):  # It did not go down.
                self.is_rebooting = False
                self.schedule.after_reboot(self.name)
            raise
        self.is_rebooting = False
        self.schedule.after_reboot(self.name)

    def conclude(self, *, may_go_back: bool) -> Steps:
        """Verify the host, and decide what that proves."""
        if self.view.is_refused:
            if not self.view.is_stranded:
                return Ending.AS_FOUND
            return (yield from self.go_back("with the change, it no longer fits its profile"))
        verdict = (yield from self.do(Verify())).verdict
        view = self.view
        if verdict.is_clean and view.has_settings:
            proof: Proof = {
                "subject": view.target.subject,
                "boot": view.boot_id,
                "ignored": list(verdict.ignored),
                "ran_programs": verdict.ran_programs,
            }
            yield from self.do(Record(proof))
            return Ending.PROVEN
        if verdict.is_only_busy:
            return Ending.BUSY
        if view.state["proof"] and view.state["proof"]["subject"] == view.target.subject:
            yield from self.do(Record(None))
        if not may_go_back:
            return Ending.UNPROVEN
        baseline = baselines.inherited(view)
        self.failures = verdict.new_failures(baseline["faults"])
        if self.failures:
            return (yield from self.confirm_failure(baseline))
        self.failures = verdict.no_longer_run(baseline["passed"] or ())
        if self.failures:
            return Ending.NO_LONGER_RUNS
        return Ending.OLD_FAULTS if verdict.having(Result.FAILED) else Ending.UNPROVEN

    def confirm_failure(self, baseline: Baseline) -> Steps:
        """Go back if the checks fail again. A fault in the kernel's log has happened, and needs no repeat."""
        if not any(check.name in LOG_CHECKS for check in self.failures):
            again = yield from self.do(Verify())
            if not again.verdict.new_failures(baseline["faults"]):
                return Ending.BUSY if again.verdict.is_only_busy else Ending.FLAKY
            if self.view.target.has_own_user:
                again = yield from self.do(Verify(with_own_files=False))
                if not again.verdict.new_failures(baseline["faults"]):
                    return Ending.BUSY if again.verdict.is_only_busy else Ending.OWN_FILES
        if not self.view.baseline:
            # `apply` may have given this to every host, and they do not all go back on one check's word.
            self.schedule.health[self.name] = Health.FAILING
            if not self.admit():
                return Ending.NOT_ADMITTED
            yield from self.do(Change(baseline))
        return (yield from self.go_back(", ".join(sorted({check.fault for check in self.failures}))))

    def go_back(self, why: str) -> Steps:
        """Take the host back to its last proven generation."""
        view = self.view
        was_examined = baselines.inherited(view)["passed"] is not None
        position = self.schedule.note_failure(self.name)
        rejection = Rejection(
            cause=RejectionCause.ROLLOUT,
            message=f"it failed in a roll-out: {why}",
            profile=position.profile,
            group=position.group,
            checks=sorted({check.name for check in self.failures}),
        )
        try:
            yield from self.do(GoBack(generations.last_proven(view.state), rejection, view.former_kernel))
        except HostError as error:
            self.error = error
            return Ending.STUCK
        needs_reboot = self.view.needs_reboot
        there = yield from self.finish_going_back()
        if not there or self.has_returned or not self.failures:
            return Ending.WENT_BACK
        if baselines.unexplained(self.failures, there, was_examined=was_examined, has_rebooted=needs_reboot):
            return Ending.WENT_BACK
        return (yield from self.return_to_the_change())

    def return_to_the_change(self) -> Steps:
        """The host is no better without the change, so the change is not to blame."""
        self.has_returned, self.is_admitted, self.failures = True, True, []
        yield from self.do(Look(retry=True))
        return Ending.BUSY if self.view.obstacles.temporary else (yield from self.change())

    def finish_going_back(self) -> Generator[Step, Reply, Verdict | None]:
        """Get the host all the way to the generation that it has gone back to, and check it there."""
        if self.view.has_changes and self.view.rejection:
            yield from self.do(GoBack(self.view.state["current"], self.view.rejection))
        obstacles = self.view.obstacles
        if self.view.needs_reboot:
            if obstacles.temporary or obstacles.permanent or obstacles.unfit_to_boot:
                return None
            try:
                yield from self.reboot()
            except HostError as error:
                if self.is_rebooting:
                    raise
                self.error = error
                return None
        return (yield from self.do(Examine())).verdict
