"""The boot entry with the last good kernel, image and arguments."""

from __future__ import annotations

import hashlib
import os
from typing import TypedDict

from rocmfleet.host import paths
from rocmfleet.host.platforms.entries import words
from rocmfleet.host.platforms.registry import BOOT_LOADERS
from rocmfleet.host.probe import boot, menus
from rocmfleet.host.reading import peek, read
from rocmfleet.host.records import State, Trial
from rocmfleet.host.store import state as store
from rocmfleet.host.system import boot_disk, files, owned_files

FILES = ("vmlinuz", "initrd")


class Condition(TypedDict):
    damage: str
    """What somebody has taken from it, as the end of a sentence; empty if nothing."""
    is_stale: bool
    """It stands in for its kernel's own entry, and that entry or its image has changed since."""


def is_booted() -> bool:
    return paths.FALLBACK_ARG in peek("/proc/cmdline").split()


def originals(trial: Trial) -> dict[str, str]:
    """Each of the fallback's files, and the file of /boot that it is taken from."""
    kernel = trial["kernel"] or boot.running_kernel()
    sources = (f"/boot/vmlinuz-{kernel}", boot.image_path(kernel))
    return {f"{trial['folder']}/{name}": source for name, source in zip(FILES, sources)}


def keep_files(state: State, trial: Trial, *, only_missing: bool) -> None:
    """Take the kernel and its image from /boot. If the image is newer than the trial, the pins still hold."""
    owned_files.make_folder(state, trial["folder"], 0o700)
    for path, source in originals(trial).items():
        if not (only_missing and os.path.exists(path)):
            files.link_or_copy(source, path)


def write_entry(state: State, trial: Trial) -> None:
    arguments = [*words(" ".join(trial["arguments"])), paths.FALLBACK_ARG]
    arguments += [f"{name}={value}" for name, value in trial["pins"].items()]
    if trial["hold_driver"] and "modprobe.blacklist=amdgpu" not in arguments:
        arguments.append("modprobe.blacklist=amdgpu")
    BOOT_LOADERS[trial["loader"]].write_fallback(state, trial, arguments)
    boot_disk.settle()


def remove(state: State, trial: Trial) -> None:
    """Leave the boot loader as it was found, and delete the fallback's files once it no longer names them."""
    BOOT_LOADERS[trial["loader"]].remove_fallback(state, trial)
    boot_disk.settle()
    if trial["folder"] in state["made"] and os.path.isdir(trial["folder"]):
        for path in originals(trial):
            files.discard(path)
            files.discard(files.sibling(path))


def usual_boot(trial: Trial) -> str:
    """A digest of the arguments and the image that the fallback's kernel has in its own entry."""
    menu, image = menus.boot_menu(), boot.stamp(boot.image_path(trial["kernel"]))
    entries = BOOT_LOADERS[trial["loader"]].own_entries(menu, boot.kernels())
    arguments = next((entry.arguments for entry in entries if entry.kernel == trial["kernel"]), ())
    return hashlib.sha256(repr((arguments, image and (image["size"], image["mtime"]))).encode()).hexdigest()


def is_stale(kept: Trial) -> bool:
    return kept["kernel"] in boot.kernels() and kept["usual"] != usual_boot(kept)


def damage(trial: Trial) -> str:
    for path in (*originals(trial), paths.TRIAL_UNIT):
        if not os.path.exists(path):
            return f"{path} is gone"
    return BOOT_LOADERS[trial["loader"]].fallback_damage(trial)


def condition() -> Condition:
    state = store.parse(read(paths.STATE))
    trial, kept = state["trial"] or state["way_back"], state["way_back"]
    return {"damage": damage(trial) if trial else "", "is_stale": kept is not None and is_stale(kept)}
