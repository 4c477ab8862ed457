"""The words in which every step of the flow reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rocmfleet.host.wire import HostError

Level = Literal["error", "warning", "note"]
Result = Literal["passed", "failed", "awaiting-reboot", "not-checked", "skipped"]


@dataclass(frozen=True)
class Finding:
    level: Level
    message: str
    hint: str = ""


@dataclass(frozen=True)
class Check:
    name: str
    result: Result
    detail: str = ""
    hint: str = ""
    cause: str = ""
    """The kind of failure, by which an old fault is told from a new one."""
    seconds: float | None = None
    speedup: float | None = None

    @property
    def fault(self) -> str:
        return f"{self.name} ({self.cause})" if self.cause else self.name


@dataclass(frozen=True)
class Step:
    """A call of `rocmfleet.host.<do>` with the host's state and these arguments."""

    do: str
    arguments: Mapping[str, Any]
    then: str = ""
    """A follow-up that the host owes from the moment that it starts this step."""

    def as_data(self) -> dict[str, Any]:
        return {"do": self.do, "with": dict(self.arguments), "then": self.then}


@dataclass(frozen=True)
class Change:
    target: str
    action: str
    diff: str = ""
    step: Step | None = None
    undo: Step | None = None
    """What the host runs by itself if a trial boot fails."""
    first: bool = False
    """Done before the generation is recorded: if it fails, nothing has changed."""
    boot: bool = False
    login: bool = False
    """Logins depend on it, so it is undone unless a fresh one works afterwards."""
    optional: bool = False
    """It is in a user's folder. If it fails, the host still takes the other steps."""
    needs: str = ""
    """An earlier step's target. A way back, which carries on past failures, skips this if that failed."""


class UnfinishedError(HostError):
    """A change that did not reach its end, with what it did change."""

    def __init__(self, cause: HostError, changes: tuple[Change, ...], generation: int) -> None:
        # `refused` says that a host is untouched.
        state = "failed" if changes and cause.state == "refused" else cause.state
        super().__init__(cause.message, cause.hint, state)
        self.changes, self.generation = changes, generation


def step(do: str, then: str = "", /, **arguments: Any) -> Step:
    return Step(do, arguments, then)
