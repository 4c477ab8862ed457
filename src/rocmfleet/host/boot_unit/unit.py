"""The verdict on a trial: confirm this boot, or fail it, restore the files and reboot at most once."""

from __future__ import annotations

import os
import time

from rocmfleet.host import paths, transaction
from rocmfleet.host.boot_unit import health, restoring
from rocmfleet.host.boot_unit.restoring import AUTHOR, carrying_on
from rocmfleet.host.errors import DeferredError, RefusedError
from rocmfleet.host.mechanisms import fallback, kernel_args
from rocmfleet.host.mechanisms import trial as trials
from rocmfleet.host.platforms.entries import RESCUE_WORDS
from rocmfleet.host.platforms.registry import BOOT_LOADERS
from rocmfleet.host.probe import boot
from rocmfleet.host.reading import link, peek, read
from rocmfleet.host.records import State, Trial
from rocmfleet.host.store import state as store
from rocmfleet.host.system import boot_disk, reboot

LOCK_SECONDS = 3600
IDLE_POLL_SECONDS = 10
# An update that never takes its link away must not earn a try at every boot.
MOST_SPARED_BOOTS = 5
OFFLINE_UPDATE_LINKS = ("/system-update", "/etc/system-update")
GENERATED_TARGET = "/run/systemd/generator.early/default.target"


def is_for_maintenance(state: State) -> bool:
    """Whether this boot is for an offline update, or somebody chose a rescue entry. Neither starts sshd."""
    if any(map(os.path.lexists, OFFLINE_UPDATE_LINKS)) or "system-update" in link(GENERATED_TARGET):
        return True
    ours = trials.wanted_arguments(state)
    return bool(RESCUE_WORDS.intersection(peek("/proc/cmdline").split()).difference(ours))


def must_avoid_kernel(state: State) -> bool:
    """Whether a kernel that has failed is still the loader's own choice, and this is the good one."""
    bad = state["bad_kernel"]
    if not bad or bad["good"] != boot.running_kernel():
        return False
    return trials.default_boot(state).kernel == bad["version"]


def clear_away(state: State) -> None:
    """Remove the unit. It stays for one more boot if kernel-install could still copy this one's arguments."""
    ours = {trials.PANIC_ARGUMENT, paths.FALLBACK_ARG}
    is_template_spare = paths.KERNEL_CMDLINE in state["made"] and not state["entry_args"]
    if not (is_template_spare and ours.intersection(peek("/proc/cmdline").split())):
        kernel_args.drop_template(state)
        trials.remove_unit(state)


def close(state: State, trial: Trial, *, keeps_way_back: bool) -> None:
    """End a trial. The unit goes last, so that it can finish after a crash."""
    with carrying_on(state, "trial boot"):
        if keeps_way_back:
            fallback.write_entry(state, trial)
            BOOT_LOADERS[trial["loader"]].withdraw_try(trial)
        else:
            fallback.remove(state, trial)
    with carrying_on(state, trials.PANIC_ARGUMENT):
        trials.reboot_on_panic(state, trial, is_wanted=False)
    restoring.fire_triggers(state)
    trial["usual"] = fallback.usual_boot(trial)
    is_left = keeps_way_back or "trial boot" in state["unfinished"]
    state["trial"], state["way_back"] = None, trial if is_left else None
    store.save(state)
    if not is_left:
        clear_away(state)
    with carrying_on(state, paths.STATE_DIR):
        transaction.tidy(state)
    store.save(state)
    boot_disk.settle()


def confirm(state: State, trial: Trial) -> None:
    new_kernel = f" of {boot.running_kernel()}" if trial["kernel"] not in ("", boot.running_kernel()) else ""
    store.log(state, AUTHOR, "confirmed by a boot" + new_kernel)
    if not state["current"]:
        state["generations"] = {}  # A removal kept the one that it would have fallen back to.
    trial["undo"], trial["rebuilds"] = {}, False
    is_avoiding = must_avoid_kernel(state)
    if is_avoiding:
        # The fallback's files are about to be replaced, so a crash must lead to this entry again.
        BOOT_LOADERS[trial["loader"]].grant_try(trial)
        trials.reboot_on_panic(state, trial, is_wanted=False)
        restoring.fire_triggers(state)
        trials.keep_this_boot(state, trial)
    close(state, trial, keeps_way_back=is_avoiding)


def fail(state: State, trial: Trial, why: str) -> None:
    """Restore the files in the failed boot itself, since the loader may never take the fallback."""
    generation = state["generations"].get(str(state["current"]))
    if generation and generation["profile"].get("reboot") == "manual":  # It may be newer than the trial.
        trial["policy"]["is_manual"] = True
    restoring.record_failure(state, trial, why, boot.running_kernel())
    state["boot"] = {"id": boot.boot_id(), "dropped": [], "reasons": ["the last good settings"]}
    with carrying_on(state, "trial boot"):
        BOOT_LOADERS[trial["loader"]].withdraw_try(trial)
    restoring.restore(state, trial)


def why_not_confirmed(trial: Trial) -> str:
    if BOOT_LOADERS[trial["loader"]].has_unused_try(trial):
        return "the boot loader could not count the try, or somebody chose the fallback"
    return trial["why"] or "the boot did not get far enough to confirm itself"


def finish_failure(state: State, trial: Trial) -> None:
    """This is the boot after the failed one. The fallback stays while the usual entry is not safe."""
    try:
        if not trial["failed_in"]:
            tried = trial["tries"] if trial["entry"] else trials.default_boot(state).kernel
            restoring.record_failure(state, trial, why_not_confirmed(trial), tried)
        restoring.restore(state, trial)
    finally:
        restoring.load_driver(state, trial)
    trial["expected"] = {}
    if not state["unfinished"]:
        trial["pins"], trial["hold_driver"], trial["rebuilds"] = {}, False, False
    is_unsafe = bool(state["unfinished"]) or must_avoid_kernel(state)
    close(state, trial, keeps_way_back=is_unsafe and fallback.is_booted())


def review_way_back(state: State, kept: Trial) -> None:
    """The fallback has stayed the default. End that once its reason has gone, and renew it if it is stale."""
    restoring.load_driver(state, kept)
    bad, default = state["bad_kernel"], trials.default_boot(state)
    if bad and bad["version"] == boot.running_kernel() and not health.await_health(kept):
        store.log(state, AUTHOR, f"{bad['version']} was booted by hand, and works now")
        state["bad_kernel"] = None
    avoiding_with = kept["kernel"] if must_avoid_kernel(state) else ""
    if state["unfinished"] or (avoiding_with and not fallback.is_stale(kept)):
        store.save(state)
    elif default.kernel == boot.running_kernel():
        close(state, kept, keeps_way_back=False)
    else:
        store.log(state, AUTHOR, f"gave the kernel {avoiding_with or default.kernel} a try at the next boot")
        state["serial"] += 1
        trials.open_try(state, kept, avoiding_with)
        trials.grant_try(state, kept)
        restoring.fire_triggers(state)
        store.save(state)


def judge(state: State) -> None:
    """Do what this boot calls for."""
    trial = state["trial"]
    if state["way_back"]:
        review_way_back(state, state["way_back"])
    elif not trial:
        clear_away(state)
        transaction.tidy(state)
        store.save(state)
    elif trial["boot"] == boot.boot_id():
        BOOT_LOADERS[trial["loader"]].grant_try(trial)
    elif trial["failed_in"] == boot.boot_id() and not fallback.is_booted():
        restoring.restore(state, trial)
    elif fallback.is_booted() or trial["why"]:
        finish_failure(state, trial)
    elif is_for_maintenance(state) and trial["spared"] < MOST_SPARED_BOOTS:
        trial["spared"] += 1
        store.save(state)
        BOOT_LOADERS[trial["loader"]].grant_try(trial)
    elif why := health.await_health(trial):
        fail(state, trial, why)
    else:
        confirm(state, trial)


def reboot_when_idle() -> None:
    """Leave a failed boot once nobody is using the host, unless a new change arms the trial again."""
    while True:
        state = store.parse(read(paths.STATE))
        trial, generation = state["trial"], state["generations"].get(str(state["current"]))
        if not trial or trial["failed_in"] != boot.boot_id() or trial["policy"]["is_manual"]:
            return
        if generation and generation["profile"].get("reboot") == "manual":
            return
        if reboot.lasting_blockers(unlocks_disks=trial["policy"]["unlocks_disks"]):
            return
        try:
            reboot.reboot_if_idle(unlocks_disks=trial["policy"]["unlocks_disks"])
        except (DeferredError, RefusedError):
            time.sleep(IDLE_POLL_SECONDS)
        else:
            return


def run() -> None:
    with store.locked(LOCK_SECONDS) as state:
        judge(state)
    reboot_when_idle()
