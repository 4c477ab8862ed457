"""Carrying out a plan. What is desired is stored first, so a rerun or a rollback can finish it."""

from __future__ import annotations

import os

from rocmfleet.host import files, paths
from rocmfleet.host import state as store
from rocmfleet.host.probe import boot_id, kernels, names, which
from rocmfleet.host.wire import HostError, peer, progress, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict

    from rocmfleet.host.state import State

    Step = Dict[str, Any]

FOLLOW_UPS = {
    "ldconfig": ("ldconfig",),
    "daemon-reload": ("systemctl", "daemon-reload"),
    "update-grub": ("update-grub",),
}


def perform(state: State, step: Step) -> None:
    progress(f"{step['action']} {step['target']}")
    if step.get("then"):
        store.record(state, "owed", step["then"])
    resolve(step["do"])(state, **step["with"])


def follow_up(state: State, name: str) -> None:
    command = FOLLOW_UPS[name]
    if which(command[0]) and (name != "daemon-reload" or os.path.isdir("/run/systemd/system")):
        resolve("commands.run")(*command, limit="slow")
    store.forget(state, "owed", name)


def enter_generation(state: State, order: dict[str, Any]) -> None:
    generations, wanted = state["generations"], order["generation"]
    left = generations.get(str(state["current"]))
    undone = state["current"]
    while order["reject"] and undone > wanted["number"] and str(undone) in generations:
        state["rejected"][generations[str(undone)]["key"]] = order["reject"]
        undone = generations[str(undone)]["parent"]
    if "number" in wanted:
        state["current"] = wanted["number"]
    elif left and left["desired"] == wanted["desired"]:
        left.update(wanted)
    else:
        state["latest"] += 1
        generations[str(state["latest"])] = {**wanted, "parent": state["current"]}
        state["current"] = state["latest"]
    if state["current"]:
        state["rejected"].pop(generations[str(state["current"])]["key"], None)
    needed = {str(state["current"]), str(state["trial"].get("good"))}
    for number in sorted(generations, key=int)[: -store.KEPT_GENERATIONS]:
        if number not in needed:
            del generations[number]


def tidy(state: State) -> None:
    """Take away what a killed run left, what no kept generation needs, and our empty folders."""
    for target in state["unfinished"]:
        if target.startswith("/"):
            files.discard(files.sibling(target))
    if os.path.isdir("/boot"):
        files.sweep("/boot")
    wanted = [generation["desired"] for generation in state["generations"].values()]
    if names(paths.RUNTIMES):
        resolve("runtime.prune")([one["runtime"]["name"] for one in wanted if one.get("runtime")])
    if any(paths.DKMS_NAME in name for name in names("/usr/src")):
        resolve("driver.prune")([one["driver"]["name"] for one in wanted if one.get("driver")])
    for path in sorted(state["made"], reverse=True):
        if os.path.isdir(path) and not os.listdir(path):
            os.rmdir(path)
        if not os.path.lexists(path):
            store.forget(state, "made", path)
    installed = kernels()
    state["images"] = {kernel: held for kernel, held in state["images"].items() if kernel in installed}
    state["unfinished"] = []


def converge(order: dict[str, Any]) -> dict[str, str]:
    """Run a plan's steps, and answer with a fresh probe."""
    peer.all_sources()  # While there is still a connection to get them over.
    with store.locked() as state:
        if state["serial"] != order["serial"] or boot_id() != order["boot_id"]:
            raise HostError(
                "The host changed after the plan was made; nothing was done.",
                "Another run or a reboot came between. Run again.",
                "refused",
            )
        if order["limits"]:
            resolve("commands.limits").update(order["limits"])
        state["images"].update(order["images"])
        try:
            for step in order["first"]:
                perform(state, step)
        except Exception:
            unfinished = state["unfinished"]
            tidy(state)
            store.save({**state, "unfinished": unfinished})
            raise
        state["serial"] += 1
        enter_generation(state, order)
        if order["boot"]:
            state["boot"] = {**order["boot"], "id": boot_id()}
        if order["summary"]:
            state["fallback"] = {}
            state["rollout"] = order["rollout"]
            store.log(state, order["who"], order["summary"])
        for step in order["steps"]:
            if state["trial"] and step.get("undo"):
                state["trial"]["undo"].setdefault(step["do"] + " " + step["target"], step["undo"])
        targets = {step["target"] for step in order["steps"]}
        state["unfinished"] = sorted(targets.union(state["unfinished"]))
        store.save(state)
        try:
            for step in order["steps"]:
                perform(state, step)
            if order["forget"]:
                state["generations"], state["rejected"] = kept_for_trial(state), {}
            tidy(state)
        finally:
            store.save(state)
        facts: dict[str, str] = resolve("probe.probe")(**order["probe"])
        return facts


def kept_for_trial(state: State) -> dict[str, Any]:
    good = str(state["trial"].get("good"))
    return {number: one for number, one in state["generations"].items() if number == good}


def note_rollout(who: str, progress_made: dict[str, Any]) -> dict[str, str]:
    with store.locked() as state:
        state["rollout"] = progress_made
        if progress_made.get("proven"):
            store.log(state, who, "verified")
        store.save(state)
    return {}
