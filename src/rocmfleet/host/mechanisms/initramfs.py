"""Reading and rebuilding initramfs images. A new image replaces the old only once it is checked."""

from __future__ import annotations

import os
from typing import Mapping, NamedTuple

from rocmfleet.host import paths
from rocmfleet.host.errors import HostError
from rocmfleet.host.platforms.generators import Generator
from rocmfleet.host.platforms.registry import BOOT_LOADERS, GENERATORS
from rocmfleet.host.probe import boot, menus
from rocmfleet.host.probe.records import Stamp
from rocmfleet.host.reading import names, read, signature
from rocmfleet.host.records import ImageContents, State
from rocmfleet.host.store import state as store
from rocmfleet.host.system import boot_disk, files
from rocmfleet.host.system.commands import run


class Staleness(NamedTuple):
    """What is wrong with an image, in the words of a plan and in those of a failed rebuild."""

    reason: str
    fault: str


def room_for(image_bytes: int) -> int:
    return image_bytes + image_bytes // 10


def staleness(
    held: ImageContents, ours: Mapping[str, str | None], edited: Mapping[str, str | None], driver: str
) -> Staleness | None:
    """Why an image does not match the host, if it does not.

    It has to hold each of `ours` as given, or lack it for None. Of the `edited` foreign files it may lack
    any, but must hold no other version. `driver` is the path of the amdgpu module on disk.
    """
    if not held["whole"]:
        return Staleness("it is damaged", "does not unpack")
    for path, text in ours.items():
        if held["files"].get(path) != text:
            return Staleness("its module options are out of date", f"does not hold the present {path}")
    for path, text in sorted(edited.items()):
        if path in held["files"] and held["files"][path] != text:
            return Staleness(f"its copy of {path} is out of date", f"holds an old {path}")
    if driver and held["driver"] not in ("", os.path.dirname(driver)):
        return Staleness("it holds another amdgpu module", "holds another amdgpu module than the one on disk")
    return None


def holds_older_module(held: ImageContents, image: Stamp | None, module: Stamp | None) -> bool:
    """Whether amdgpu has been replaced on the disk since it was put into an image."""
    return bool(held["driver"] and image and module and module["mtime"] > image["mtime"])


def generator_for(kernel: str) -> Generator:
    name = boot.generator_of(kernel)
    if not name:
        raise HostError("The host has neither initramfs-tools nor dracut.", "Install one of them.")
    return GENERATORS[name]


def unpacked_contents(generator: Generator, image: str) -> ImageContents:
    held: ImageContents = {"signature": signature(image), "whole": False, "files": {}, "driver": ""}
    with files.scratch() as folder:
        outcome = generator.unpack(image, folder)
        if "No space left" in outcome.errors:
            raise HostError(f"/run is too small to unpack {image}.", "Free some space there.")
        for part in (folder, *(f"{folder}/{name}" for name in ("early", "early2", "early3", "main"))):
            if os.path.lexists(part + "/init") and not outcome.status:
                held["whole"] = True
            for name in names(part + "/etc/modprobe.d"):
                held["files"]["/etc/modprobe.d/" + name] = read(f"{part}/etc/modprobe.d/{name}") or ""
            for inside, _, modules in os.walk(part + "/usr/lib/modules"):
                if any(module.startswith("amdgpu.ko") for module in modules):
                    held["driver"] = inside.partition("/lib/modules/")[2].partition("/")[2]
    return held


def read_image(kernel: str) -> ImageContents:
    """What a kernel's image holds, found by unpacking it."""
    return unpacked_contents(generator_for(kernel), boot.image_path(kernel))


def present_staleness(state: State, kernel: str, held: ImageContents) -> Staleness | None:
    is_foreign = os.path.lexists(paths.MODPROBE) and paths.MODPROBE not in state["files"]
    ours = {} if is_foreign else {paths.MODPROBE: read(paths.MODPROBE)}
    return staleness(held, ours, {path: read(path) for path in state["watched"]}, boot.driver_path(kernel))


def is_current(state: State, kernel: str) -> bool:
    """Whether a kernel's image matches the files on the disk."""
    image, noted = boot.image_path(kernel), state["images"].get(kernel)
    if not os.path.exists(image):
        return False
    held = noted if noted and noted["signature"] == signature(image) else read_image(kernel)
    module = boot.stamp(f"/lib/modules/{kernel}/{boot.driver_path(kernel)}")
    return not present_staleness(state, kernel, held) and not holds_older_module(
        held, boot.stamp(image), module
    )


def hand_to_loader(state: State, kernel: str, image: str) -> None:
    """Run the boot loader's hooks for a new image.

    They write its copy in place, and systemd-boot can hang on a file that a power cut has torn. So until
    the copy is on the disk, the next boot takes the fallback.
    """
    loader, trial = BOOT_LOADERS[menus.boot_menu()["boot_loader"]], state["trial"]
    suspended = trial if trial and loader.keeps_copies and loader.has_unused_try(trial) else None
    if suspended:
        loader.withdraw_try(suspended)
    if names(paths.IMAGE_HOOKS):
        run("run-parts", "--arg=" + kernel, "--arg=" + image, paths.IMAGE_HOOKS, limit="rebuild")
    loader.refresh_copy(menus.boot_menu(), kernel, image)
    boot_disk.settle()
    if suspended:
        loader.grant_try(suspended)


def rebuild(state: State, kernel: str) -> None:
    """Build a kernel's image beside the old one, unpack it to check it, and only then give it its name."""
    image, generator = boot.image_path(kernel), generator_for(kernel)
    store.sweep(state)
    files.require_space("/boot", room_for(os.path.getsize(image)) if os.path.exists(image) else 0)
    # Some dracut releases write over the image, and delete it when the disk fills.
    with store.scratch(state, "/boot") as folder:
        staged = f"{folder}/{os.path.basename(image)}"
        generator.build(kernel, staged)
        held = unpacked_contents(generator, staged)
        if stale := present_staleness(state, kernel, held):
            raise HostError(
                f"The new initramfs for {kernel} {stale.fault}; the old image was kept.",
                "Look at the initramfs hooks and settings on the host, then run again.",
            )
        files.sync(staged)
        files.commit(staged, image)
    hand_to_loader(state, kernel, image)
    held["signature"] = signature(image)
    state["images"][kernel] = held
    store.save(state)
