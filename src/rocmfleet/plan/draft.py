"""A plan while the mechanisms add to it."""

import difflib
from dataclasses import dataclass, field

from rocmfleet.plan.results import Change, Check, Finding, step
from rocmfleet.plan.snapshot import Snapshot

OWNED_MODE = "100644 0"


def unified(path: str, before: str | None, after: str | None) -> str:
    old_name, new_name = ("/dev/null" if text is None else path for text in (before, after))
    old, new = ((text or "").splitlines() for text in (before, after))
    return "".join(line + "\n" for line in difflib.unified_diff(old, new, old_name, new_name, lineterm=""))


def action_for(before: str | None, after: str | None) -> str:
    return "create" if before is None else "delete" if after is None else "update"


@dataclass
class Draft:
    snapshot: Snapshot
    changes: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    held: str = ""
    """The host's state, if nothing at all may be done to it."""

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

    def own(self, path: str, content: str | None, then: str = "", *, boot: bool = False) -> bool:
        """Make a file of ours hold `content`, or not exist. Say whether that is a change."""
        before = self.snapshot.file(path)
        if before == content and (before is None or self.snapshot["mode " + path] == OWNED_MODE):
            return False
        diff = unified(path, before, content) or "not a plain file of root's with mode 644\n"
        write, undo = (step("edits.write", then, path=path, content=text) for text in (content, before))
        self.changes.append(Change(path, action_for(before, content), diff, write, undo, boot=boot))
        return True

    def owes(self, follow_up: str) -> bool:
        planned = (change.step.then for change in self.changes if change.step)
        return follow_up in self.snapshot.state["owed"] or follow_up in planned

    def follow_up(self, name: str, *, stale: bool = False, boot: bool = False) -> None:
        if (stale or self.owes(name)) and all(change.target != name for change in self.changes):
            self.changes.append(Change(name, "run", step=step("transaction.follow_up", name=name), boot=boot))
