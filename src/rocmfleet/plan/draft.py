"""A plan while the mechanisms add to it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Concatenate

from rocmfleet.host import paths, triggers
from rocmfleet.host.probe.configuration import is_probed
from rocmfleet.host.records import Trigger
from rocmfleet.host.system import owned_files
from rocmfleet.plan import diffs, ownership
from rocmfleet.plan.model.artifacts import Artifacts
from rocmfleet.plan.model.calls import Answer, Arguments, Question, artifact_question, question, step
from rocmfleet.plan.model.results import Action, Change, Check, Finding, HostStatus, Level
from rocmfleet.plan.model.snapshot import Snapshot

COPY_KEPT = f" a copy of the present file is kept in {paths.ORIGINALS}\n"


@dataclass
class Draft:
    snapshot: Snapshot
    going_back: bool = False
    """A rollback or a removal, which leaves out a step that cannot be done and takes the others."""
    changes: list[Change] = field(default_factory=list)
    """Mechanisms call `add`, and do not read this: the planner tells each what the others have planned."""
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    questions: list[Question[Any]] = field(default_factory=list)
    blocked: HostStatus | None = None
    """The host's status, if nothing at all may be done to it."""
    deferral: str = ""
    triggered: set[Trigger] = field(default_factory=set)
    fired: set[Trigger] = field(default_factory=set)

    def add(self, *changes: Change) -> None:
        """Have the host make these changes after those that were added before."""
        for change in changes:
            self.changes.append(change)
            if change.step and change.step.trigger:
                self.triggered.add(change.step.trigger)

    def answer_to(self, asked: Question[Answer]) -> Answer | None:
        if asked not in self.snapshot.answers and asked not in self.questions:
            self.questions.append(asked)
        return self.snapshot.answer(asked)

    def ask(
        self, function: Callable[Arguments, Answer], /, *positional: Arguments.args, **named: Arguments.kwargs
    ) -> Answer | None:
        """What a function returns on the host. None means not known yet; the plan is then made again."""
        return self.answer_to(question(function, *positional, **named))

    def ask_artifacts(
        self,
        method: Callable[Concatenate[Artifacts, Arguments], Answer],
        /,
        *positional: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Answer | None:
        """Like `ask`, for the archives on the control machine."""
        return self.answer_to(artifact_question(method, *positional, **named))

    def block(self, status: HostStatus, finding: Finding) -> None:
        """Have nothing done to the host. A refusal outranks the other reasons for that."""
        self.findings.append(finding)
        if self.blocked != HostStatus.REFUSED:
            self.blocked = status

    def refuse(self, message: str, hint: str = "", *, risk: str = "") -> None:
        self.block(HostStatus.REFUSED, Finding(Level.ERROR, message, hint, risk))

    def defer(self, reason: str) -> None:
        """Leave the host for later. `reason` is the end of a sentence."""
        self.deferral = self.deferral or reason
        self.block(HostStatus.DEFERRED, Finding(Level.NOTE, f"Deferred: {reason}.", "Run again later."))

    def refuse_step(self, message: str, hint: str = "", *, risk: str = "") -> None:
        """The host lacks what one step needs. It takes the others."""
        self.findings.append(Finding(Level.ERROR, message, hint, risk))

    def warn(self, message: str, hint: str = "") -> None:
        self.findings.append(Finding(Level.WARNING, message, hint))

    def note(self, message: str, hint: str = "") -> None:
        self.findings.append(Finding(Level.NOTE, message, hint))

    def obstruct(self, message: str, hint: str) -> None:
        """Something on the host stands in the way of a step. Half a profile is not applied for that."""
        if self.going_back:
            self.refuse_step(message, hint)
        else:
            self.refuse(message, hint)

    def can_write(self, path: str, *, deleting: bool = False) -> bool:
        """Say whether the host would let `path` be written. If not, the plan says why."""
        obstacle = ownership.write_obstacle(self.snapshot, path, deleting=deleting)
        if obstacle:
            self.obstruct(*obstacle)
        return not obstacle

    def own(
        self,
        path: str,
        content: str | None,
        trigger: Trigger | None = None,
        *,
        boot: bool = False,
        login: bool = False,
        remark: str = "",
    ) -> bool:
        """Make a file of ours hold `content`, or not exist, and say whether that is a change.

        `remark` is added to the diff.
        """
        snapshot, before = self.snapshot, self.snapshot.file(path)
        if before is None and content is not None and not is_probed(path):
            raise ValueError(f"The probe does not read {path}; add it to paths.OWNED.")
        if before is None and content is None:
            return False
        is_as_wanted = ownership.is_as_wanted(snapshot, path, content)
        write = step(owned_files.write, path, content)
        if ownership.is_foreign(snapshot, path):
            message = f"{path} has one of rocmfleet's names, but the host has no record that it is ours."
            if content is None:
                self.warn(f"{message} It is left as it is.", "Rename it, or delete it if it is not needed.")
            elif not is_as_wanted:
                self.obstruct(message, "Move it away, then run again.")
            else:
                self.add(Change(path, Action.RECORD, " it already holds what we would write\n", write))
            return False
        if is_as_wanted or not self.can_write(path, deleting=content is None):
            return False
        edited = before not in (None, content, snapshot.state["files"].get(path))
        diff = diffs.unified(path, ownership.showable(snapshot, path, content or ""), content)
        diff = (diff or "not a plain file of root's with mode 644\n") + remark
        if edited:
            diff += COPY_KEPT
        undo = step(owned_files.write, path, before, edited=edited).triggering(trigger)
        action = diffs.action_for(before, content)
        self.add(Change(path, action, diff, write.triggering(trigger), undo, boot=boot, login=login))
        return True

    def is_pending(self, trigger: Trigger) -> bool:
        """Whether this plan, or an earlier run that was cut off, has left a trigger to be fired."""
        return trigger in self.triggered or trigger in self.snapshot.state["pending_triggers"]

    def fire(self, trigger: Trigger, *, stale: bool = False, boot: bool = False, login: bool = False) -> None:
        """Run a trigger's command at this point, if it is pending or its output is `stale`. It runs once."""
        if (stale or self.is_pending(trigger)) and trigger not in self.fired:
            self.fired.add(trigger)
            self.add(
                Change(trigger.value, Action.RUN, step=step(triggers.fire, trigger), boot=boot, login=login)
            )
