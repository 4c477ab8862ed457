"""Carrying out a plan. What is desired is stored first, so a rerun or a rollback can finish it."""

from __future__ import annotations

import json
import os

from rocmfleet.host import files, generations, paths
from rocmfleet.host import state as store
from rocmfleet.host.probe import boot_id, kernels
from rocmfleet.host.reading import names, untrusted_part, which
from rocmfleet.host.wire import DATA, HostError, explain, peer, progress, resolve, try_login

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
# The history is written before the steps run, and has this until the last of them has ended.
UNFINISHED = " (planned, and not finished)"


class LockoutError(HostError):
    """Logins did not survive a change, and the change has been undone."""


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


def tell(**event: object) -> None:
    """Report each step as it ends, so that the control machine knows of it even if nothing more arrives."""
    peer.send(DATA, json.dumps(event).encode() + b"\n")


def tidy(state: State) -> None:
    """Take away what a killed run left, what no kept generation needs, and our empty folders."""
    for target in state["unfinished"]:
        if target.startswith("/") and not untrusted_part(os.path.dirname(target)):
            files.discard(files.sibling(target))
    store.sweep(state)
    if names(paths.MANIFESTS):
        resolve("runtime.prune")(generations.names_in_use(state, "runtime"))
    if state["drivers"]:
        resolve("driver.prune")(state, generations.names_in_use(state, "driver"))
    for path in sorted(state["made"], reverse=True):
        if os.path.isdir(path) and not os.path.islink(path) and not os.listdir(path):
            os.rmdir(path)
        if not os.path.lexists(path):
            store.forget(state, "made", path)
    state["files"] = {path: content for path, content in state["files"].items() if os.path.lexists(path)}
    installed = kernels()
    state["images"] = {kernel: held for kernel, held in state["images"].items() if kernel in installed}


class Transaction:
    """One order on its way through a host, under the lock."""

    def __init__(self, state: State, order: dict[str, Any]) -> None:
        self.state, self.order = state, order
        self.done: list[Step] = []
        self.failed: list[Step] = []
        # What goes back into the state if the change has to be undone.
        self.earlier = {
            **generations.record_of(state),
            **{key: state[key] for key in ("boot", "fallback", "rollout", "unfinished")},
        }
        self.expected_at_boot = state["trial"].get("expected", {})

    def prepare(self) -> None:
        """Run the steps that come before the generation is recorded. If one fails, nothing has changed."""
        try:
            for step in self.order["first"]:
                perform(self.state, step)
        except Exception:
            tidy(self.state)
            store.save(self.state)
            raise

    def begin(self) -> None:
        """Record the generation, and what is about to change."""
        state, order = self.state, self.order
        state["serial"] += 1
        generations.enter(state, order["generation"], order["reject"])
        if order["boot"]:
            state["boot"] = {**order["boot"], "id": boot_id()}
        if order["summary"]:
            state["fallback"] = {}
            state["rollout"] = order["rollout"]
            store.log(state, order["who"], order["summary"] + UNFINISHED)
        for step in order["steps"]:
            if state["trial"] and step.get("undo"):
                state["trial"]["undo"].setdefault(step["do"] + " " + step["target"], step["undo"])
        targets = {step["target"] for step in order["steps"]}
        state["unfinished"] = sorted(targets.union(state["unfinished"]))
        store.save(state)
        tell(generation=state["current"], done=[step["index"] for step in order["first"]])

    def attempt(self, step: Step) -> None:
        """Run a step. A way back carries on past one that fails, and any change past an optional one."""
        if any(failed["target"] == step["needs"] for failed in self.failed):
            return
        try:
            perform(self.state, step)
        except Exception as error:
            if not (step["optional"] or self.order["carry_on"]):
                raise
            self.failed.append(step)
            tell(failed=step["index"], **vars(explain(error)))
        else:
            self.done.append(step)
            tell(done=[step["index"]])

    def undo(self, steps: list[Step]) -> None:
        """Undo each of these steps that can be, last first, whatever becomes of the others."""
        undoing = [{**step, **step["undo"]} for step in reversed(steps) if step["undo"]]
        if any(step["then"] == "ldconfig" for step in undoing):
            rebuild_cache = {"do": "transaction.follow_up", "with": {"name": "ldconfig"}, "then": ""}
            undoing.append({**steps[-1], **rebuild_cache, "target": "ldconfig"})
        trouble = None
        for step in undoing:
            try:
                perform(self.state, {**step, "action": "undo"})
            except Exception as error:
                trouble = explain(error)
        if trouble:
            raise HostError(
                f"Logins may be broken, and the change could not be undone: {trouble.message}",
                "Keep any open session, and follow docs/recovery.md.",
            )
        self.done = [step for step in self.done if step not in steps]
        tell(undone=[step["index"] for step in steps])

    def prove_logins(self) -> None:
        """Undo the steps that logins depend on, unless a login shell and a fresh connection still work."""
        steps = [step for step in self.done if step["login"]]
        if not steps:
            return
        progress("trying a login")
        shell_works = resolve("logins.shell_works")
        if not shell_works():
            self.undo(steps)
            if shell_works():
                raise LockoutError("With this change, a login shell no longer starts.")
            for step in steps:  # That login never worked here, so it shows nothing.
                self.attempt(step)
            tell(
                warning="A login shell fails for `nobody` with or without this change, so only SSH was tried."
            )
        problem = try_login()
        if problem:
            self.undo(steps)
            raise LockoutError(f"With this change, a fresh login failed: {problem}")

    def withdraw(self, lockout: LockoutError) -> HostError:
        """Put the record back to the generation that the host had, after a lockout was undone."""
        state = self.state
        remaining = {step["target"] for step in self.done if step["action"] != "check"}
        state.update(self.earlier, unfinished=sorted(remaining.union(self.earlier["unfinished"])))
        if state["trial"]:
            state["trial"]["expected"] = self.expected_at_boot
        store.log(state, self.order["who"], "undone, as logins failed")
        tidy(state)
        uploads = [step["index"] for step in self.order["first"] if not os.path.lexists(step["target"])]
        tell(generation=state["current"], undone=uploads)
        return HostError(
            f"{lockout.message}\nThe environment and the linker were put back as they were.",
            "Find the variable or library that logins cannot bear, and take it out of the profile.",
        )

    def run(self) -> None:
        steps = self.order["steps"]
        proof_at = max((index + 1 for index, step in enumerate(steps) if step["login"]), default=0)
        try:
            try:
                for step in steps[:proof_at]:
                    self.attempt(step)
            finally:
                self.prove_logins()
        except LockoutError as lockout:
            raise self.withdraw(lockout) from None
        for step in steps[proof_at:]:
            self.attempt(step)
        if all(step["optional"] for step in self.failed):
            if self.order["forget"]:
                generations.forget(self.state)
            tidy(self.state)
            self.state["unfinished"] = []
            if self.order["summary"]:
                self.state["history"][-1]["what"] = self.order["summary"]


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
        transaction = Transaction(state, order)
        transaction.prepare()
        transaction.begin()
        try:
            transaction.run()
        finally:
            store.save(state)
        facts: dict[str, str] = resolve("probe.probe")(**order["probe"])
        return facts


def note_rollout(who: str, progress_made: dict[str, Any]) -> dict[str, str]:
    with store.locked() as state:
        state["rollout"] = progress_made
        if progress_made.get("proven"):
            store.log(state, who, "verified")
        store.save(state)
    return {}
