"""The words in which every step of the flow reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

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


def step(do: str, then: str = "", /, **arguments: Any) -> Step:
    return Step(do, arguments, then)
