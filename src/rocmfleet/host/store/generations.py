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


def last_proven(state: State) -> int:
    """Where a roll-out would go back to. That is the present generation if it is proven itself."""
    generation = state["generations"].get(str(state["current"]))
    if generation and (
        not generation["last_proven"] or str(generation["last_proven"]) in state["generations"]
    ):
        return generation["last_proven"]
    return state["current"]


def is_proven(state: State) -> bool:
    """Whether the present generation has ever been proven. The host as it was found counts as that."""
    return last_proven(state) == state["current"]


def mark_proven(state: State) -> None:
    if state["current"]:
        number = str(state["current"])
        state["generations"][number] = {**state["generations"][number], "last_proven": state["current"]}


def enter(state: State, wanted: NewGeneration | int, commit: str = "") -> None:
    """Make a new generation, or a kept one, the current one."""
    generations = state["generations"]
    present = generations.get(str(state["current"]))
    if isinstance(wanted, int):
        state["current"] = wanted
    elif present and present["desired"] == wanted["desired"]:
        generations[str(state["current"])] = {**present, **wanted, "commit": present["commit"] or commit}
    else:
        parent, way_back = state["current"], last_proven(state)
        state["current"] = state["latest"] = state["latest"] + 1
        generations[str(state["current"])] = {
            **wanted,
            "parent": parent,
            "last_proven": way_back,
            "commit": commit,
        }
    if state["current"]:
        state["rejected"].pop(generations[str(state["current"])]["key"], None)


def prune(state: State, fallback: int | None) -> None:
    """Forget the oldest generations, but none that a trial, a roll-out or `rollback` would go back to."""
    needed = {state["current"], fallback, last_proven(state)}
    if state["last_run"]:
        needed.add(state["last_run"]["before"])
    for number in sorted(state["generations"], key=int)[:-KEPT]:
        if int(number) not in needed:
            del state["generations"][number]


def forget(state: State, fallback: int | None) -> None:
    """Forget every generation but `fallback`."""
    kept = state["generations"]
    state["generations"] = {number: kept[number] for number in kept if int(number) == fallback}
    state["rejected"] = {}


def copy_for_editing(state: State) -> State:
    """A copy on which a change can be recorded, and that leaves the original as it is."""
    return {**state, "generations": dict(state["generations"]), "rejected": dict(state["rejected"])}


def names_in_use(state: State, part: Literal["runtime", "driver"]) -> list[str]:
    """The names of the runtimes or of the patched drivers that the kept generations have."""
    parts = (generation["desired"].get(part, {}) for generation in state["generations"].values())
    return sorted({stored["name"] for stored in parts if stored.get("name")})
