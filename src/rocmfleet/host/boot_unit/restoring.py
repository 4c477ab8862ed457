"""Putting the last good files back after a failed try. Each step runs whatever became of the others."""

from __future__ import annotations

import contextlib
from typing import Iterator

from rocmfleet.host import errors, transaction, triggers
from rocmfleet.host.boot_unit import health
from rocmfleet.host.mechanisms import driver, initramfs
from rocmfleet.host.mechanisms import trial as trials
from rocmfleet.host.platforms.registry import BOOT_LOADERS
from rocmfleet.host.probe import boot, menus
from rocmfleet.host.records import Author, Rejection, RejectionCause, State, Trial
from rocmfleet.host.store import bookkeeping
from rocmfleet.host.store import state as store
from rocmfleet.host.system.commands import attempt

AUTHOR: Author = {"who": "the boot unit", "commit": "", "has_edits": False, "message": ""}
# The undo steps that decide which amdgpu module is on the disk.
MODULE_STEPS = ("mechanisms.driver.", "mechanisms.packages.")


@contextlib.contextmanager
def carrying_on(state: State, target: str) -> Iterator[None]:
    """Note a step that fails in the history, and as unfinished, so that the next run makes it."""
    store.forget(state["unfinished"], target)
    try:
        yield
    except Exception as error:
        state["unfinished"].append(target)
        store.log(state, AUTHOR, f"could not restore {target}: {errors.explain(error).message}")


def record_failure(state: State, trial: Trial, why: str, tried: str) -> None:
    """Go back in the host's record. If the kernel was new, it is blamed and the profile is not rejected."""
    failed, baseline, known = state["current"], state["baseline"], state["bad_kernel"]
    rejection = Rejection(cause=RejectionCause.TRIAL, message="its trial boot failed: " + why)
    if baseline:
        rejection["profile"], rejection["group"] = baseline["profile"], baseline["group"]
    is_new_kernel = trial["kernel"] not in ("", tried) and not (known and known["good"] == tried)
    if is_new_kernel:
        rejection["message"] = f"the trial boot of the kernel {tried} failed: {why}"
        state["bad_kernel"] = {
            "version": tried,
            "good": trial["kernel"],
            "generation": failed,
            "rejection": rejection,
        }
        why += f", on the new kernel {tried}"
    elif failed and failed != trial["good"]:
        state["rejected"][state["generations"][str(failed)]["key"]] = rejection
    if failed != trial["good"]:
        state["current"] = trial["good"]
        bookkeeping.note_return(state)
    state["serial"] += 1
    state["baseline"], state["boot"], state["unfinished"] = None, None, []
    state["fallback"] = {"generation": failed, "why": why}
    trial["why"], trial["failed_in"] = why, boot.boot_id()
    store.log(state, AUTHOR, f"fell back from generation {failed}: {why}")
    store.save(state)


def fire_triggers(state: State) -> None:
    for trigger in triggers.COMMANDS:
        if trigger in state["pending_triggers"]:
            with carrying_on(state, trigger.value):
                triggers.fire(state, trigger)


def restore(state: State, trial: Trial) -> None:
    """Undo the change. What is done is struck off, so a second call only does what is left."""
    for name, undo in list(trial["undo"].items()):
        with carrying_on(state, name.partition(" ")[2]):
            transaction.perform(state, undo)
            del trial["undo"][name]
    with carrying_on(state, trials.PANIC_ARGUMENT):
        trials.reboot_on_panic(state, trial, is_wanted=False)
    for kernel in boot.kernels() if trial["rebuilds"] else ():
        was_cut_off = boot.image_path(kernel) in state["unfinished"]
        with carrying_on(state, boot.image_path(kernel)):
            if was_cut_off or not initramfs.is_current(state, kernel):
                initramfs.rebuild(state, kernel)
            else:
                BOOT_LOADERS[trial["loader"]].refresh_copy(menus.boot_menu(), kernel, boot.image_path(kernel))
    fire_triggers(state)
    store.save(state)


def load_driver(state: State, trial: Trial) -> None:
    """Load amdgpu in a fallback boot. A module that would not uninstall makes way for the kernel's own."""
    if not trial["loaded"] or health.has_driver():
        return
    kernel = boot.running_kernel()
    module = boot.driver_path(kernel)
    is_suspect = any(undo["function"].startswith(MODULE_STEPS) for undo in trial["undo"].values())
    if is_suspect and driver.is_from_dkms(module):
        with carrying_on(state, module):
            driver.displace(kernel)
    attempt("modprobe", "amdgpu", limit="slow")
