"""One try for new boot settings, with a way back that needs no help from outside.

A block in GRUB's custom.cfg counts the try: the first boot after a change takes the usual entry,
and any later one takes the fallback, until a boot unit confirms the try and clears all this away.
custom.cfg is read as it stands, so neither update-grub nor a kernel upgrade disturbs it.
"""

from __future__ import annotations

import os
import shutil
import time

from rocmfleet.host import (
    blocks,
    edits,
    files,
    initramfs,
    occupancy,
    parameters,
    paths,
    probe,
    program,
    transaction,
)
from rocmfleet.host import state as store
from rocmfleet.host.commands import attempt, limits, run
from rocmfleet.host.reading import link, peek, read
from rocmfleet.host.wire import HostError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rocmfleet.host.state import State

UNIT_LINK = paths.UNITS + "/sysinit.target.wants/rocmfleet-trial.service"
PANIC_ARG = "panic=10"
WHO = "the boot unit"
MENU = """\
menuentry 'Last good settings (rocmfleet)' --id rocmfleet-fallback --unrestricted {{
    insmod gzio
    search --no-floppy --fs-uuid --set=root {uuid}
    linux {folder}/vmlinuz {arguments}
    initrd {folder}/initrd
}}
if [ "$rocmfleet_trial" = armed ]; then
    set rocmfleet_trial=tried
    save_env rocmfleet_trial
elif [ "$rocmfleet_trial" = tried ]; then
    set default=rocmfleet-fallback
    set timeout=3
fi
"""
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
ExecStart={command} trial.judge
"""


def booted_arguments() -> list[str]:
    words = peek("/proc/cmdline").partition(" " + paths.FALLBACK_ARG)[0].split(" ")
    return [word for word in words if word and not word.startswith(("BOOT_IMAGE=", "initrd="))]


def live_value(parameter: str) -> str:
    module, _, name = parameter.partition(".")
    return peek(f"/sys/module/{module}/parameters/{name}")


def gpu_count() -> int:
    nodes = [text for key, text in probe.hardware().items() if key.startswith("kfd ")]
    return sum("simd_count 0\n" not in text + "\n" for text in nodes)


def listening(port: int) -> bool:
    rows = (peek("/proc/net/tcp") + "\n" + peek("/proc/net/tcp6")).splitlines()
    fields = [row.split() for row in rows if row]
    return any(one[1].endswith(f":{port:04X}") and one[3] == "0A" for one in fields)


def has_route() -> bool:
    return len(peek("/proc/net/route").splitlines()) > 1


def keep(source: str, name: str) -> None:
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


def set_menu(state: State, menu: str | None) -> None:
    lines = edits.read_lines(paths.GRUB_CUSTOM)
    edits.write_shared(state, paths.GRUB_CUSTOM, blocks.rewritten(lines, blocks.our_menu(lines), menu))


def write_menu(state: State) -> None:
    trial = state["trial"]
    pins = [f"{name}={value}" for name, value in trial["pins"].items()]
    blocked = ["modprobe.blacklist=amdgpu"] if trial["hold_driver"] else []
    words = [*trial["arguments"], paths.FALLBACK_ARG, *pins, *blocked]
    menu = MENU.format(
        uuid=run("grub-probe", "--target=fs_uuid", paths.FALLBACK).strip(),
        folder=run("grub-mkrelpath", paths.FALLBACK).strip(),
        arguments=" ".join("'" + word.replace("'", "'\\''") + "'" for word in words),
    )
    with files.scratch() as folder:
        files.write(folder + "/menu", menu.encode())
        run("grub-script-check", folder + "/menu")
    set_menu(state, menu)


def arm(state: State, changing: list[str], expected: dict[str, str], new_driver: bool) -> None:
    """Runs before any boot file changes. While a trial is open, its last good state stays."""
    if not state["trial"]:
        kernel = peek(probe.PLAIN["running"])
        if os.path.lexists(paths.FALLBACK) and paths.FALLBACK not in state["made"]:
            raise edits.not_ours(paths.FALLBACK)
        drop_fallback(state)
        edits.make_folder(state, paths.FALLBACK, 0o700)
        keep(f"/boot/vmlinuz-{kernel}", "vmlinuz")
        keep(probe.image_path(kernel), "initrd")
        loaded = os.path.isdir("/sys/module/amdgpu")
        state["trial"] = {
            "good": state["current"],
            "arguments": booted_arguments(),
            "pins": {},
            "undo": {},
            "hold_driver": not loaded,
            "loaded": loaded,
            "gpus": gpu_count(),
            "port": occupancy.ssh_port(),
            "route": has_route(),
        }
    trial = state["trial"]
    for name in changing:
        if live_value(name) not in ("", "(null)") and " " not in live_value(name):
            trial["pins"].setdefault(name, live_value(name))
    trial["hold_driver"] |= new_driver
    trial.update(boot=probe.boot_id(), expected=expected, seconds=limits["trial"], why="")
    store.save(state)
    command = " ".join(program.install(paths.PROGRAM))
    edits.write(state, paths.TRIAL_UNIT, UNIT_TEXT.format(state=paths.STATE_DIR, command=command))
    edits.make_folder(state, os.path.dirname(UNIT_LINK))
    files.point(UNIT_LINK, paths.TRIAL_UNIT)
    write_menu(state)
    run("grub-editenv", paths.GRUB_ENV, "set", "rocmfleet_trial=armed")
    if not os.path.exists(paths.TRIAL_PANIC):
        # A kernel that panics would otherwise wait for someone to press the button.
        store.record(state, "owed", "update-grub")
        line = f'GRUB_CMDLINE_LINUX_DEFAULT="$GRUB_CMDLINE_LINUX_DEFAULT {PANIC_ARG}"\n'
        edits.write(state, paths.TRIAL_PANIC, line)
    os.sync()


def disarm(state: State) -> None:
    """Leave the boot loader as it was found. The unit goes last, so it can finish after a crash."""
    run("grub-editenv", paths.GRUB_ENV, "unset", "rocmfleet_trial")
    set_menu(state, None)
    drop_fallback(state)
    edits.write(state, paths.TRIAL_PANIC, None)
    transaction.follow_up(state, "update-grub")
    os.sync()
    state["trial"] = {}
    store.save(state)
    if link(UNIT_LINK) == paths.TRIAL_UNIT:
        files.discard(UNIT_LINK)
    edits.write(state, paths.TRIAL_UNIT, None)
    files.discard_tree(paths.PROGRAM)


def complaint(trial: dict[str, Any]) -> str:
    if trial["loaded"] and not os.path.isdir("/sys/module/amdgpu"):
        return "the amdgpu module did not load"
    if gpu_count() < trial["gpus"]:
        return f"{gpu_count()} of {trial['gpus']} GPUs came up"
    for name, value in trial["expected"].items():
        if live_value(name) and not parameters.same(value, live_value(name)):
            return f"{name} is {live_value(name)}, not {value}"
    if trial["port"] and not listening(trial["port"]):
        return f"sshd was not listening on port {trial['port']}"
    return "the network did not come up" if trial["route"] and not has_route() else ""


def fall_back(state: State) -> None:
    """This boot has the last good settings; make the files agree with it."""
    trial, failed = state["trial"], state["current"]
    why = trial["why"] or "the boot did not get far enough to confirm itself"
    if failed != trial["good"]:
        if failed:
            state["rejected"][state["generations"][str(failed)]["key"]] = "its trial boot failed: " + why
        state["current"], state["rollout"], state["boot"] = trial["good"], {}, {}
        state["serial"] += 1
        state["fallback"] = {"generation": failed, "why": why}
        store.log(state, WHO, f"fell back from generation {failed}: {why}")
        store.save(state)
    for target, step in trial["undo"].items():
        transaction.perform(state, {"action": "undo", "target": target, **step})
    for kernel in probe.kernels():
        initramfs.rebuild(state, kernel)
    for name in set(state["owed"]) & set(transaction.FOLLOW_UPS) - {"update-grub"}:
        transaction.follow_up(state, name)
    if trial["hold_driver"] and trial["loaded"]:
        attempt("modprobe", "amdgpu", limit="slow")


def judge() -> None:
    """What the boot unit runs."""
    with store.locked(3600) as state:
        trial = state["trial"]
        if not trial:
            disarm(state)
            return
        if trial["boot"] == probe.boot_id():
            return
        falling_back = paths.FALLBACK_ARG in peek("/proc/cmdline").split()
        why = "" if falling_back else await_health(trial)
        if why:
            trial["why"] = why
            store.save(state)
            # Already so, unless GRUB could not save it.
            run("grub-editenv", paths.GRUB_ENV, "set", "rocmfleet_trial=tried")
        else:
            if falling_back:
                fall_back(state)
            else:
                store.log(state, WHO, "confirmed by a boot")
            disarm(state)
            if not state["current"] and not falling_back:
                state["generations"] = {}
            transaction.tidy(state)
            state["unfinished"] = []
            store.save(state)
            return
    reboot_when_idle(trial["boot"])


def await_health(trial: dict[str, Any]) -> str:
    deadline = time.monotonic() + trial["seconds"]
    while complaint(trial) and time.monotonic() < deadline:
        time.sleep(1)
    return complaint(trial)


def reboot_when_idle(armed_in: str) -> None:
    """Until then the host stays as it is; whoever reboots it gets the fallback too."""
    while store.parse(read(paths.STATE))["trial"].get("boot") == armed_in:
        try:
            occupancy.reboot()
        except HostError:
            time.sleep(10)
        else:
            return
