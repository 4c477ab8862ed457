"""How changes and verdicts move a host's record on. This only edits the state, and does no I/O."""

from __future__ import annotations

from typing import Callable

from rocmfleet.host.records import Baseline, Command, Intent, LogMark, NewGeneration, Proof, RunStamp, State
from rocmfleet.host.store import generations

# The parts of a generation that take effect at a boot.
BOOT_PARTS = ("module_options", "kernel_args", "driver", "unblacklist")
# The changes of 0.1.0, which recorded no runs, count as one that came before all others.
NO_RUN: RunStamp = {"id": "", "time": 0.0}


def boot_settings(state: State, number: int) -> list[object]:
    generation = state["generations"].get(str(number))
    return [generation["desired"].get(part) if generation else None for part in BOOT_PARTS]


def has_unproven_boot(state: State) -> bool:
    """Whether the boot settings differ from those of the last proven generation."""
    return boot_settings(state, state["current"]) != boot_settings(state, generations.last_proven(state))


def note_baseline(state: State, baseline: Baseline) -> None:
    state["baseline"] = baseline
    if baseline["back_to"] == state["current"]:
        generations.mark_proven(state)


def note_return(state: State) -> None:
    """The host has gone back, by whatever means. Nothing is left for `rollback` to undo."""
    state["last_run"] = {**(state["last_run"] or NO_RUN), "before": state["current"]}
    state["baseline"] = None


def move(state: State, wanted: NewGeneration | int, run: RunStamp = NO_RUN, commit: str = "") -> None:
    """Enter a generation, and note how `rollback` would undo that."""
    before, last_run = state["current"], state["last_run"]
    generations.enter(state, wanted, commit)
    if state["current"] == before:
        return
    if isinstance(wanted, int):
        note_return(state)
    elif last_run and run["id"] and last_run["time"] == run["time"]:  # This very run has been here before.
        state["last_run"] = {**run, "before": last_run["before"]}
    else:
        state["last_run"] = {**run, "before": before}


def note_change(state: State, intent: Intent, end_of_log: Callable[[], LogMark]) -> None:
    """Record a change that is about to begin."""
    before, was_proven = state["current"], generations.is_proven(state)
    had_unproven_boot = has_unproven_boot(state)
    if intent["rejection"] and isinstance(intent["generation"], int):
        generations.reject(state, intent["generation"], intent["rejection"])
    move(state, intent["generation"], intent["run"], intent["author"]["commit"])
    if not intent["summary"]:
        return
    if state["proof"]:
        state["proof"] = {**state["proof"], "boot": ""}
    mark, now = state["log_mark"], end_of_log()
    if mark and mark["is_pinned"] and mark["boot"] == now["boot"]:
        return
    # Neither mending drift nor a change on top of untried boot settings makes their faults old ones.
    starts_afresh = state["current"] != before and not had_unproven_boot
    # A way back that was cut off may have left the rejected settings in the initramfs.
    may_have_booted_them = had_unproven_boot or (state["unfinished"] and state["rejected"])
    if may_have_booted_them and mark and mark["boot"] != now["boot"]:
        state["log_mark"] = {"boot": now["boot"], "last": "", "repeats": 0, "is_pinned": True}
    elif was_proven or starts_afresh or intent["command"] != Command.APPLY:
        state["log_mark"] = now


def note_verdict(state: State, proof: Proof | None) -> None:
    """Note that the host has passed its checks, or with None that it no longer does."""
    state["proof"] = proof
    if proof:
        generations.mark_proven(state)
        state["baseline"] = None
