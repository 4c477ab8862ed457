"""A plan while the mechanisms add to it."""

from dataclasses import dataclass, field

from rocmfleet.host import paths
from rocmfleet.plan import diffs, ownership
from rocmfleet.plan.results import Change, Check, Finding, step
from rocmfleet.plan.snapshot import Snapshot

OWNED_MODE = "100644 0"
COPY_KEPT = f" a copy of the present file is kept in {paths.ORIGINALS}\n"


@dataclass
class Draft:
    snapshot: Snapshot
    changes: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    held: str = ""
    """The host's state, if nothing at all may be done to it."""
    going_back: bool = False
    """A rollback or a removal, which leaves out a step that cannot be done and takes the others."""
    contents: dict[str, str | None] = field(default_factory=dict)
    """What each whole file that this plan changes will hold."""

    @property
    def changes_boot(self) -> bool:
        return any(change.boot for change in self.changes)

    def ask(self, question: str) -> str | None:
        """None means unknown, never absent."""
        if question not in self.snapshot.facts and question not in self.questions:
            self.questions.append(question)
        return self.snapshot.facts.get(question)

    def refuse(self, message: str, hint: str = "", state: str = "refused") -> None:
        self.findings.append(Finding("note" if state == "deferred" else "error", message, hint))
        self.held = self.held if self.held == "refused" else state

    def refuse_step(self, message: str, hint: str = "") -> None:
        """The host lacks what one step needs. It takes the others."""
        self.findings.append(Finding("error", message, hint))

    def warn(self, message: str, hint: str = "") -> None:
        self.findings.append(Finding("warning", message, hint))

    def note(self, message: str, hint: str = "") -> None:
        self.findings.append(Finding("note", message, hint))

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

    def content_of(self, path: str) -> str | None:
        """What will be in a file under one of our names once the plan is carried out."""
        return self.contents.get(path, self.snapshot.file(path))

    def own(
        self, path: str, content: str | None, then: str = "", *, boot: bool = False, login: bool = False
    ) -> bool:
        """Make a file of ours hold `content`, or not exist. Say whether that is a change."""
        snapshot, before = self.snapshot, self.snapshot.file(path)
        if before is None and content is None:
            return False
        is_as_wanted = before == content and snapshot["mode " + path] == OWNED_MODE
        if ownership.is_foreign(snapshot, path):
            message = f"{path} has one of rocmfleet's names, but the host has no record that it is ours."
            if content is None:
                self.warn(f"{message} It is left as it is.", "Rename it, or delete it if it is not needed.")
            elif not is_as_wanted:
                self.obstruct(message, "Move it away, then run again.")
            else:
                claim = step("edits.write", path=path, content=content)
                self.changes.append(Change(path, "record", " it already holds what we would write\n", claim))
            return False
        if is_as_wanted or not self.can_write(path, deleting=content is None):
            return False
        edited = before not in (None, content, snapshot.state["files"].get(path))
        diff = diffs.unified(path, ownership.showable(snapshot, path, content or ""), content)
        diff = (diff or "not a plain file of root's with mode 644\n") + (COPY_KEPT if edited else "")
        write = step("edits.write", then, path=path, content=content)
        undo = step("edits.write", then, path=path, content=before, edited=edited)
        action = diffs.action_for(before, content)
        self.changes.append(Change(path, action, diff, write, undo, boot=boot, login=login))
        self.contents[path] = content
        return True

    def owes(self, follow_up: str) -> bool:
        planned = (change.step.then for change in self.changes if change.step)
        return follow_up in self.snapshot.state["owed"] or follow_up in planned

    def follow_up(self, name: str, *, stale: bool = False, boot: bool = False, login: bool = False) -> None:
        if (stale or self.owes(name)) and all(change.target != name for change in self.changes):
            run = step("transaction.follow_up", name=name)
            self.changes.append(Change(name, "run", step=run, boot=boot, login=login))
