"""Carrying out a plan. What is desired is stored first, so a rerun or a rollback can finish it."""

from __future__ import annotations

import os

from rocmfleet.host import errors, paths, server, triggers
from rocmfleet.host.checks import kernel_log, logins
from rocmfleet.host.errors import HostError, RefusedError
from rocmfleet.host.mechanisms import driver, runtime, trial
from rocmfleet.host.probe import boot, facts
from rocmfleet.host.probe.records import Reading
from rocmfleet.host.reading import untrusted_part
from rocmfleet.host.records import (
    Author,
    Baseline,
    Command,
    Event,
    Order,
    OrderStep,
    Proof,
    State,
    StepCall,
    Trigger,
)
from rocmfleet.host.store import bookkeeping, bytecode, generations, lease
from rocmfleet.host.store import state as store
from rocmfleet.host.system import commands, files
from rocmfleet.host.wire import EVENT, peer, progress, try_login

# The history is written before the steps run, and has this until the last of them has ended.
UNFINISHED = " (planned, and not finished)"


class LockoutError(HostError):
    """Logins did not survive a change, and the change has been undone."""


def perform(state: State, step: StepCall) -> None:
    if step["trigger"]:
        triggers.note(state, step["trigger"])
    server.function_named(step["function"])(state, **step["arguments"])


def tell(event: Event) -> None:
    """Report each step as it ends, so that the control machine knows of it even if nothing more arrives."""
    peer.send(EVENT, event)


def indexes(steps: list[OrderStep]) -> list[int]:
    return [step["index"] for step in steps]


def tidy(state: State) -> None:
    """Take away what a killed run left, what no kept generation needs, and our empty folders."""
    for target in state["unfinished"]:
        if target.startswith("/") and not untrusted_part(os.path.dirname(target)):
            files.discard(files.sibling(target))
    store.sweep(state)
    runtime.prune(generations.names_in_use(state, "runtime"))
    driver.prune(state, generations.names_in_use(state, "driver"))
    for path in sorted(state["made"], reverse=True):
        if files.is_folder(path) and not os.listdir(path):
            os.rmdir(path)
        if not os.path.lexists(path):
            store.forget(state["made"], path)
    state["files"] = {path: content for path, content in state["files"].items() if os.path.lexists(path)}
    installed = boot.kernels()
    state["images"] = {kernel: held for kernel, held in state["images"].items() if kernel in installed}


class Transaction:
    """One order on its way through a host, under the lock."""

    def __init__(self, state: State, order: Order) -> None:
        self.state, self.order = state, order
        self.done: list[OrderStep] = []
        self.failed: list[OrderStep] = []
        # What the record goes back to if the change has to be undone.
        self.earlier = generations.copy_for_editing(state)
        self.expected_at_boot = state["trial"]["expected"] if state["trial"] else {}

    def perform(self, step: OrderStep) -> None:
        progress(f"{step['action'] or 'check'} {step['target']}")
        perform(self.state, step["call"])

    def prepare(self) -> None:
        """Run the steps that come before the generation is recorded. If one fails, nothing has changed."""
        try:
            for step in self.order["first"]:
                self.perform(step)
        except Exception:
            tidy(self.state)
            store.save(self.state)
            raise

    def begin(self) -> None:
        """Record the generation, and what is about to change."""
        state, order = self.state, self.order
        state["serial"] += 1
        bookkeeping.note_change(state, order, kernel_log.present_end)
        generations.prune(state, generations.fallback_of(state))
        state["boot"] = order["boot"] or state["boot"]
        if order["summary"]:
            state["fallback"] = None
            store.log(state, order["author"], order["summary"] + UNFINISHED, order["command"])
        for step in order["steps"]:
            if state["trial"] and not state["trial"]["why"] and step["undo"]:
                state["trial"]["undo"].setdefault(
                    f"{step['undo']['function']} {step['target']}", step["undo"]
                )
        targets = {step["target"] for step in order["steps"]}
        state["unfinished"] = sorted(targets.union(state["unfinished"]))
        store.save(state)
        tell({"generation": state["current"], "done": indexes(order["first"])})

    def attempt(self, step: OrderStep) -> None:
        """Run a step. A way back carries on past one that fails, and any change past an optional one."""
        if any(failed["target"] == step["needs"] for failed in self.failed):
            return
        try:
            self.perform(step)
        except Exception as error:
            if self.order["command"] == Command.APPLY and not step["optional"]:
                raise
            self.failed.append(step)
            tell({"failed": step["index"], "error": errors.as_record(error)})
        else:
            self.done.append(step)
            tell({"done": [step["index"]]})

    def undo(self, steps: list[OrderStep]) -> None:
        """Undo each of these steps that can be, last first, whatever becomes of the others."""
        progress("undoing")
        troubles = []
        for undo in [step["undo"] for step in reversed(steps) if step["undo"]]:
            try:
                perform(self.state, undo)
            except Exception as error:
                troubles.append(errors.explain(error).message)
        if Trigger.LDCONFIG in self.state["pending_triggers"]:
            triggers.fire(self.state, Trigger.LDCONFIG)
        if troubles:
            raise HostError(
                f"Logins may be broken, and the change could not be undone: {troubles[0]}",
                "Keep any open session, and follow docs/recovery.md.",
            )
        self.done = [step for step in self.done if step not in steps]
        tell({"undone": indexes(steps)})

    def prove_logins(self) -> None:
        """Undo the steps that logins depend on, unless a login shell and a fresh connection still work."""
        steps = [step for step in self.done if step["login"]]
        if not steps:
            return
        progress("trying a login")
        if not logins.shell_works():
            self.undo(steps)
            if logins.shell_works():
                raise LockoutError("With this change, a login shell no longer starts.")
            for step in steps:  # That login never worked here, so it shows nothing.
                self.attempt(step)
            warning = "A login shell fails for `nobody` even without this change, so only SSH was tried."
            tell({"warning": warning})
        problem = try_login()
        if problem:
            self.undo(steps)
            raise LockoutError(f"With this change, a fresh login failed: {problem}")

    def withdraw(self, lockout: LockoutError) -> HostError:
        """Put the record back to the generation that the host had, after a lockout was undone."""
        state, earlier = self.state, self.earlier
        state["current"], state["latest"] = earlier["current"], earlier["latest"]
        state["generations"], state["rejected"] = earlier["generations"], earlier["rejected"]
        state["proof"], state["baseline"] = earlier["proof"], earlier["baseline"]
        state["last_run"], state["log_mark"] = earlier["last_run"], earlier["log_mark"]
        state["boot"], state["fallback"] = earlier["boot"], earlier["fallback"]
        remaining = {step["target"] for step in self.done if step["action"]}
        state["unfinished"] = sorted(remaining.union(earlier["unfinished"]))
        if state["trial"]:
            state["trial"]["expected"] = self.expected_at_boot
        store.log(state, self.order["author"], "undone, as logins failed")
        tidy(state)
        pruned = [step for step in self.order["first"] if step["target"].startswith("/")]
        tell(
            {
                "generation": state["current"],
                "undone": indexes([step for step in pruned if not os.path.lexists(step["target"])]),
            }
        )
        return HostError(
            f"{lockout.message}\nThe environment and the linker were put back as they were.",
            "Find the variable or library that logins cannot bear, and take it out of the profile.",
        )

    def finish(self) -> None:
        state = self.state
        if self.order["command"] == Command.REMOVE:
            generations.forget(state, generations.fallback_of(state))
        tidy(state)
        state["unfinished"] = []
        if self.order["summary"]:
            state["history"][-1]["what"] = self.order["summary"]

    def run(self) -> None:
        """Run the steps. Logins are proved after the last one that they depend on, or after a failure."""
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
            self.finish()


def take_over_trial() -> None:
    """An open trial's unit runs the release that armed it, which may not read the state that we write."""
    if os.path.isdir(paths.PROGRAM):
        trial.install_program()


def converge(order: Order) -> Reading:
    """Run a plan's steps, and answer with a fresh probe."""
    peer.all_sources()  # While there is still a connection to get them over.
    with store.locked() as state:
        lease.admit(order["lease"])
        if state["serial"] != order["serial"] or boot.boot_id() != order["boot_id"]:
            raise RefusedError(
                "The host changed after the plan was made; nothing was done.",
                "Another run or a reboot came between. Run again.",
            )
        take_over_trial()
        commands.limits.update(order["limits"])
        state["images"].update(order["images"])
        transaction = Transaction(state, order)
        transaction.prepare()
        transaction.begin()
        try:
            transaction.run()
        finally:
            store.save(state)
        if state["current"]:
            bytecode.keep()
        else:
            bytecode.discard()
        return facts.probe(order["probe"])


def note_baseline(token: str, baseline: Baseline) -> None:
    """Note that a roll-out is about to change the host, or to see through a change that it has."""
    with store.locked() as state:
        lease.require_held(token)
        take_over_trial()
        bookkeeping.note_baseline(state, baseline)
        store.save(state)


def note_verdict(token: str, author: Author, proof: Proof | None) -> None:
    """Note that the host has passed its checks, or with None that it no longer does."""
    with store.locked() as state:
        lease.require_held(token)
        take_over_trial()
        # A host is proven again after each boot, which would soon push all else out of the history.
        if proof and not (state["proof"] and state["proof"]["subject"] == proof["subject"]):
            ignoring = f", ignoring {', '.join(proof['ignored'])}" if proof["ignored"] else ""
            store.log(state, author, "verified" + ignoring)
        bookkeeping.note_verdict(state, proof)
        store.save(state)
