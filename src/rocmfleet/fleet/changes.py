"""A plan as the order that a host takes, and what the host then says that it did."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rocmfleet.host.wire import HostError
from rocmfleet.plan.goals import Apply, Remove, Rollback
from rocmfleet.plan.planner import Plan, generation_entry
from rocmfleet.plan.results import Change


def step_data(index: int, change: Change) -> dict[str, Any]:
    assert change.step
    return {
        "index": index,
        "target": change.target,
        "action": change.action or "check",
        **change.step.as_data(),
        "undo": change.undo and change.undo.as_data(),
        "login": change.login,
        "optional": change.optional,
        "needs": change.needs,
    }


def order_for(plan: Plan) -> dict[str, Any]:
    goal, state = plan.goal, plan.snapshot.state
    verb = "remove" if isinstance(goal, Remove) else "rollback"
    if isinstance(goal, Apply):
        verb = f"apply {goal.profile.name}"
    targets = ", ".join(dict.fromkeys(change.target for change in plan.changes))
    backwards = isinstance(goal, Rollback) and (goal.to or 0) < state["current"]
    steps = [(index, change) for index, change in enumerate(plan.steps) if change.step]
    return {
        "serial": state["serial"],
        "boot_id": plan.snapshot.boot_id,
        "summary": f"{verb}: {targets}" if targets else "",
        "generation": generation_entry(goal, plan.snapshot, plan.desired, plan.key),
        "reject": goal.why if isinstance(goal, Rollback) and backwards else "",
        "forget": isinstance(goal, Remove),
        "carry_on": not isinstance(goal, Apply),
        "first": [step_data(index, change) for index, change in steps if change.first],
        "steps": [step_data(index, change) for index, change in steps if not change.first],
        "images": plan.images,
        "boot": plan.boot_change,
    }


@dataclass
class Journal:
    """What a host has reported of a change so far. It is written to as the reports arrive."""

    steps: Sequence[Change]
    generation: int
    done: set[int] = field(default_factory=set)
    failures: list[tuple[Change, HostError]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def write(self, report: bytes) -> None:
        event = json.loads(report)
        self.generation = event.get("generation", self.generation)
        self.done = self.done.union(event.get("done", ())).difference(event.get("undone", ()))
        if "warning" in event:
            self.warnings.append(event["warning"])
        if "failed" in event:
            self.failures.append((self.steps[event["failed"]], HostError(event["message"], event["hint"])))

    def finish(self) -> None:
        """Changes that have no step of their own are made when the host tidies up, at the very end."""
        if all(change.optional for change, _ in self.failures):
            self.done.update(index for index, change in enumerate(self.steps) if not change.step)

    @property
    def changes(self) -> tuple[Change, ...]:
        """The changes that were made, in the order in which they ran."""
        made = (change for index, change in enumerate(self.steps) if index in self.done and change.action)
        return tuple(sorted(made, key=lambda change: not change.first))
