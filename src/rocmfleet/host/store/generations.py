"""Which generations a host keeps. This only edits the state, so the planner can foresee the outcome."""

from __future__ import annotations

from typing import Literal

from rocmfleet.host.records import NewGeneration, Rejection, State

KEPT = 6


def fallback_of(state: State) -> int | None:
    """The generation that an open trial would fall back to."""
    return state["trial"]["good"] if state["trial"] else None


def reject(state: State, back_to: int, rejection: Rejection) -> None:
    """Note the generations between the current one and an earlier one as rejected."""
    undone = state["current"]
    while undone > back_to and str(undone) in state["generations"]:
        generation = state["generations"][str(undone)]
        state["rejected"][generation["key"]] = rejection
        undone = generation["parent"]


def enter(state: State, wanted: NewGeneration | int, fallback: int | None) -> None:
    """Make a new generation, or a kept one, the current one. The oldest go, but never `fallback`."""
    generations = state["generations"]
    if isinstance(wanted, int):
        state["current"] = wanted
    else:
        present = generations.get(str(state["current"]))
        if present and present["desired"] == wanted["desired"]:
            parent = present["parent"]
        else:
            parent = state["current"]
            state["current"] = state["latest"] = state["latest"] + 1
        generations[str(state["current"])] = {**wanted, "parent": parent}
    if state["current"]:
        state["rejected"].pop(generations[str(state["current"])]["key"], None)
    for number in sorted(generations, key=int)[:-KEPT]:
        if int(number) not in (state["current"], fallback):
            del generations[number]


def forget(state: State, fallback: int | None) -> None:
    """Forget every generation but `fallback`."""
    kept = state["generations"]
    state["generations"] = {number: kept[number] for number in kept if int(number) == fallback}
    state["rejected"] = {}


def copy_for_editing(state: State) -> State:
    """A copy on which `reject`, `enter` and `forget` leave the original as it is."""
    return {**state, "generations": dict(state["generations"]), "rejected": dict(state["rejected"])}


def names_in_use(state: State, part: Literal["runtime", "driver"]) -> list[str]:
    """The names of the runtimes or of the patched drivers that the kept generations have."""
    parts = (generation["desired"].get(part, {}) for generation in state["generations"].values())
    return sorted({stored["name"] for stored in parts if stored.get("name")})
