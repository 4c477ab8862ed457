"""One try for new boot settings, with a way back that needs no help from outside.

The boot loader counts the try. A boot unit confirms it and clears everything away, or else reboots into
the fallback, where it puts the last good files back.
"""

from __future__ import annotations

import os
import shutil
import time

from rocmfleet.host import paths, transaction, triggers
from rocmfleet.host.errors import HostError
from rocmfleet.host.mechanisms import initramfs, modprobe
from rocmfleet.host.platforms.bootloader import TrialSupport
from rocmfleet.host.platforms.registry import BOOT_LOADERS
from rocmfleet.host.probe import boot, hardware
from rocmfleet.host.reading import link, peek, read
from rocmfleet.host.records import Author, Rejection, RejectionCause, State, Trial
from rocmfleet.host.store import bookkeeping
from rocmfleet.host.store import state as store
from rocmfleet.host.system import ancestry, files, owned_files, program
from rocmfleet.host.system.commands import attempt, limits
from rocmfleet.host.system.reboot import reboot_if_idle

UNIT_LINK = paths.UNITS + "/sysinit.target.wants/rocmfleet-trial.service"
AUTHOR: Author = {"who": "the boot unit", "commit": "", "has_edits": False, "message": ""}
LOCK_SECONDS = 3600
# No default dependencies, so that it also runs in a boot that ends in emergency mode.
UNIT_TEXT = """\
[Unit]
Description=Confirm new GPU boot settings, or fall back (removes itself)
DefaultDependencies=no
IgnoreOnIsolate=yes
RequiresMountsFor=/boot {state}
After=systemd-remount-fs.service
Conflicts=shutdown.target
Before=shutdown.target

[Service]
ExecStart={command}
"""


def support(loader: str) -> TrialSupport:
    """Whether the boot loader can count a try on this host."""
    return BOOT_LOADERS[loader].trial_support()


def booted_arguments() -> list[str]:
    """This boot's command line, less what the loader or a fallback entry added."""
    words = peek("/proc/cmdline").partition(" " + paths.FALLBACK_ARG)[0].split(" ")
    return [word for word in words if word and not word.startswith(("BOOT_IMAGE=", "initrd="))]


def live_value(parameter: str) -> str:
    module, _, name = parameter.partition(".")
    return peek(f"/sys/module/{module}/parameters/{name}")


def gpu_count() -> int:
    return sum("simd_count 0\n" not in text + "\n" for text in hardware.kfd_nodes().values())


def is_listening(port: int) -> bool:
    sockets = (row.split() for row in (peek("/proc/net/tcp") + "\n" + peek("/proc/net/tcp6")).splitlines())
    return any(fields[1].endswith(f":{port:04X}") and fields[3] == "0A" for fields in sockets if fields)


def has_route() -> bool:
    return len(peek("/proc/net/route").splitlines()) > 1


def keep_for_fallback(source: str, name: str) -> None:
    try:
        os.link(source, f"{paths.FALLBACK}/{name}")
    except PermissionError:  # FAT has no hard links.
        shutil.copyfile(source, f"{paths.FALLBACK}/{name}")
    files.sync(f"{paths.FALLBACK}/{name}")


def drop_fallback(state: State) -> None:
    """Delete our copies of the last good kernel and image, and their folder if nothing else is in it."""
    if paths.FALLBACK in state["made"] and os.path.isdir(paths.FALLBACK):
        for name in ("vmlinuz", "initrd"):
            files.discard(f"{paths.FALLBACK}/{name}")
        if not os.listdir(paths.FALLBACK):
            os.rmdir(paths.FALLBACK)


def open_trial(state: State, loader: str) -> Trial:
    """Keep the running kernel and its image, and note what this boot has that the next must have too."""
    if os.path.lexists(paths.FALLBACK) and paths.FALLBACK not in state["made"]:
        raise owned_files.not_ours(paths.FALLBACK)
    drop_fallback(state)
    owned_files.make_folder(state, paths.FALLBACK, 0o700)
    keep_for_fallback(f"/boot/vmlinuz-{boot.running_kernel()}", "vmlinuz")
    keep_for_fallback(boot.image_path(boot.running_kernel()), "initrd")
    is_loaded = os.path.isdir("/sys/module/amdgpu")
    return {
        "loader": loader,
        "good": state["current"],
        "arguments": booted_arguments(),
        "pins": {},
        "undo": {},
        "hold_driver": not is_loaded,
        "loaded": is_loaded,
        "gpus": gpu_count(),
        "port": ancestry.ssh_port(),
        "route": has_route(),
        "boot": "",
        "expected": {},
        "seconds": 0,
        "why": "",
    }


def fallback_arguments(trial: Trial) -> list[str]:
    arguments = [*trial["arguments"], paths.FALLBACK_ARG]
    arguments += [f"{name}={value}" for name, value in trial["pins"].items()]
    if trial["hold_driver"]:
        arguments.append("modprobe.blacklist=amdgpu")
    return arguments


def install_program() -> list[str]:
    """Install what the boot unit runs, and answer with its command."""
    return program.install(paths.PROGRAM, run_unit)


def arm(state: State, loader: str, changing: list[str], expected: dict[str, str], new_driver: bool) -> None:
    """Give the next boot one try. It runs before any boot file changes.

    The fallback pins the live values of the `changing` parameters. While a trial is open, its last good
    state stays.
    """
    trial = state["trial"] = state["trial"] or open_trial(state, loader)
    for name in changing:
        if live_value(name) not in ("", "(null)") and " " not in live_value(name):
            trial["pins"].setdefault(name, live_value(name))
    trial["hold_driver"] |= new_driver
    trial["boot"], trial["expected"] = boot.boot_id(), expected
    trial["seconds"], trial["why"] = limits["trial"], ""
    store.save(state)
    command = " ".join(install_program())
    owned_files.write(state, paths.TRIAL_UNIT, UNIT_TEXT.format(state=paths.STATE_DIR, command=command))
    owned_files.make_folder(state, os.path.dirname(UNIT_LINK))
    files.point(UNIT_LINK, paths.TRIAL_UNIT)
    BOOT_LOADERS[trial["loader"]].arm(state, fallback_arguments(trial))
    os.sync()


def disarm(state: State) -> None:
    """Leave the boot loader as it was found. The unit goes last, so that it can finish after a crash."""
    if state["trial"]:
        BOOT_LOADERS[state["trial"]["loader"]].disarm(state)
    drop_fallback(state)
    os.sync()
    state["trial"] = None
    store.save(state)
    if link(UNIT_LINK) == paths.TRIAL_UNIT:
        files.discard(UNIT_LINK)
    owned_files.write(state, paths.TRIAL_UNIT, None)
    files.discard_tree(paths.PROGRAM)


def health_failure(trial: Trial) -> str:
    """What this boot lacks that the last good one had; empty if nothing."""
    if trial["loaded"] and not os.path.isdir("/sys/module/amdgpu"):
        return "the amdgpu module did not load"
    if gpu_count() < trial["gpus"]:
        return f"{gpu_count()} of {trial['gpus']} GPUs came up"
    for name, value in trial["expected"].items():
        if live_value(name) and not modprobe.is_same_value(value, live_value(name)):
            return f"{name} is {live_value(name)}, not {value}"
    if trial["port"] and not is_listening(trial["port"]):
        return f"sshd was not listening on port {trial['port']}"
    if trial["route"] and not has_route():
        return "the network did not come up"
    return ""


def await_health(trial: Trial) -> str:
    """Wait for the boot to be healthy. Answer with what it still lacks when the time is up."""
    deadline = time.monotonic() + trial["seconds"]
    while health_failure(trial) and time.monotonic() < deadline:
        time.sleep(1)
    return health_failure(trial)


def fall_back(state: State, trial: Trial) -> None:
    """This boot has the last good settings; make the files agree with it."""
    failed, why = state["current"], trial["why"] or "the boot did not get far enough to confirm itself"
    if failed != trial["good"]:
        if failed:
            rejection = Rejection(cause=RejectionCause.TRIAL, message="its trial boot failed: " + why)
            if state["baseline"]:
                rejection["profile"] = state["baseline"]["profile"]
                rejection["group"] = state["baseline"]["group"]
            state["rejected"][state["generations"][str(failed)]["key"]] = rejection
        state["current"], state["boot"] = trial["good"], None
        bookkeeping.note_return(state)
        state["serial"] += 1
        state["fallback"] = {"generation": failed, "why": why}
        store.log(state, AUTHOR, f"fell back from generation {failed}: {why}")
        store.save(state)
    for undo in trial["undo"].values():
        transaction.perform(state, undo)
    for kernel in boot.kernels():
        initramfs.rebuild(state, kernel)
    for trigger in triggers.COMMANDS:
        # The loader's own trigger runs when it is disarmed.
        if trigger in state["pending_triggers"] and trigger != BOOT_LOADERS[trial["loader"]].trigger:
            triggers.fire(state, trigger)
    if trial["hold_driver"] and trial["loaded"]:
        attempt("modprobe", "amdgpu", limit="slow")


def close_trial(state: State) -> None:
    disarm(state)
    transaction.tidy(state)
    state["unfinished"] = []
    store.save(state)


def reboot_when_idle(armed_in: str) -> None:
    """Reboot into the fallback once nobody is using the host, unless a new change arms the trial again."""
    while True:
        trial = store.parse(read(paths.STATE))["trial"]
        if not trial or trial["boot"] != armed_in:
            return
        try:
            reboot_if_idle()
        except HostError:
            time.sleep(10)
        else:
            return


def run_unit() -> None:
    """What the boot unit runs: confirm this boot, fail it, or finish falling back."""
    with store.locked(LOCK_SECONDS) as state:
        trial = state["trial"]
        if not trial:
            disarm(state)
            return
        if trial["boot"] == boot.boot_id():
            return
        if paths.FALLBACK_ARG in peek("/proc/cmdline").split():
            fall_back(state, trial)
            close_trial(state)
            return
        failure = await_health(trial)
        if not failure:
            store.log(state, AUTHOR, "confirmed by a boot")
            if not state["current"]:
                state["generations"] = {}  # A removal kept the one that it would have fallen back to.
            close_trial(state)
            return
        trial["why"] = failure
        store.save(state)
        BOOT_LOADERS[trial["loader"]].mark_tried()  # It is so already, unless the loader could not save it.
    reboot_when_idle(trial["boot"])
