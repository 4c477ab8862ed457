"""Which generations a host keeps. This only edits the state, so the planner can foresee the outcome."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rocmfleet.host.state import State

KEPT = 6


def enter(state: State, wanted: dict[str, Any], reject: str = "") -> None:
    """Make a generation the current one: a kept one by its `number`, or else a new one.

    With `reject`, the generations that this goes back from are noted as rejected for that reason.
    """
    generations = state["generations"]
    left = generations.get(str(state["current"]))
    undone = state["current"]
    while reject and undone > wanted["number"] and str(undone) in generations:
        state["rejected"][generations[str(undone)]["key"]] = reject
        undone = generations[str(undone)]["parent"]
    if "number" in wanted:
        state["current"] = wanted["number"]
    elif left and left["desired"] == wanted["desired"]:
        generations[str(state["current"])] = {**left, **wanted}
    else:
        state["latest"] += 1
        generations[str(state["latest"])] = {**wanted, "parent": state["current"]}
        state["current"] = state["latest"]
    if state["current"]:
        state["rejected"].pop(generations[str(state["current"])]["key"], None)
    needed = {str(state["current"]), str(state["trial"].get("good"))}
    for number in sorted(generations, key=int)[:-KEPT]:
        if number not in needed:
            del generations[number]


def forget(state: State) -> None:
    """Forget every generation but the one that an open trial would fall back to."""
    good = str(state["trial"].get("good"))
    state["generations"] = {number: kept for number, kept in state["generations"].items() if number == good}
    state["rejected"] = {}


def record_of(state: State) -> State:
    """A copy of the parts of the state that `enter` and `forget` change."""
    return {
        "current": state["current"],
        "latest": state["latest"],
        "generations": dict(state["generations"]),
        "rejected": dict(state["rejected"]),
    }


def names_in_use(state: State, part: str) -> list[str]:
    """The names of the `runtime` or the patched `driver` of each kept generation."""
    desired = (generation["desired"] for generation in state["generations"].values())
    return sorted({one[part]["name"] for one in desired if one.get(part, {}).get("name")})
