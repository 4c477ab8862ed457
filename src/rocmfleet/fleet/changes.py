"""A plan as the order that a host takes, and what the host then says that it did."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rocmfleet.host import errors
from rocmfleet.host.errors import HostError
from rocmfleet.host.records import (
    Author,
    Command,
    Event,
    Intent,
    LeaseRights,
    Limit,
    Order,
    OrderStep,
    ProbeRequest,
    Rejection,
    RunStamp,
)
from rocmfleet.plan.model.goals import Apply, Goal, Rollback
from rocmfleet.plan.model.results import Change
from rocmfleet.plan.planner import Plan, generation_entry


def steps_of(plan: Plan, *, first: bool) -> list[OrderStep]:
    return [
        {
            "index": index,
            "target": change.target,
            "action": change.action,
            "call": change.step.as_record(),
            "undo": change.undo.as_record() if change.undo else None,
            "login": change.login,
            "optional": change.optional,
            "needs": change.needs,
        }
        for index, change in enumerate(plan.steps)
        if change.step and change.first == first
    ]


def command_of(goal: Goal) -> Command:
    if isinstance(goal, Apply):
        return Command.APPLY
    return Command.ROLLBACK if isinstance(goal, Rollback) else Command.REMOVE


def rejection_in(plan: Plan) -> Rejection | None:
    """What the host is to note of the generations that this plan takes it back from, if it does."""
    goal = plan.goal
    if isinstance(goal, Rollback) and not goal.bad_kernel and (goal.to or 0) < plan.snapshot.state["current"]:
        return goal.rejection
    return None


def intent_of(plan: Plan, author: Author, run: RunStamp) -> Intent:
    goal, command = plan.goal, command_of(plan.goal)
    what = f"{command} {goal.profile.name}" if isinstance(goal, Apply) else command
    targets = ", ".join(dict.fromkeys(change.target for change in plan.changes))
    return {
        "author": author,
        "run": run,
        "command": command,
        "summary": f"{what}: {targets}" if targets else "",
        "generation": generation_entry(goal, plan.snapshot, plan.desired, plan.key),
        "rejection": rejection_in(plan),
    }


def order_for(
    plan: Plan, intent: Intent, lease: LeaseRights, limits: dict[Limit, int], probe: ProbeRequest
) -> Order:
    return {
        **intent,
        "serial": plan.snapshot.state["serial"],
        "boot_id": plan.snapshot.boot_id,
        "lease": lease,
        "first": steps_of(plan, first=True),
        "steps": steps_of(plan, first=False),
        "images": plan.images,
        "boot": plan.boot_change,
        "limits": limits,
        "probe": probe,
    }


@dataclass
class Journal:
    """What a host has reported of a change so far. It is written to as the reports arrive."""

    steps: Sequence[Change]
    generation: int
    done: set[int] = field(default_factory=set)
    failures: list[tuple[Change, HostError]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def write(self, event: Event) -> None:
        self.generation = event.get("generation", self.generation)
        self.done = self.done.union(event.get("done", ())).difference(event.get("undone", ()))
        if "warning" in event:
            self.warnings.append(event["warning"])
        if "failed" in event:
            self.failures.append((self.steps[event["failed"]], errors.from_record(event["error"])))

    def finish(self) -> None:
        """Changes that have no step of their own are made when the host tidies up, at the very end."""
        if all(change.optional for change, _ in self.failures):
            self.done.update(index for index, change in enumerate(self.steps) if not change.step)

    @property
    def changes(self) -> tuple[Change, ...]:
        """The changes that were made, in the order in which they ran."""
        made = (change for index, change in enumerate(self.steps) if index in self.done and change.is_shown)
        return tuple(sorted(made, key=lambda change: not change.first))
