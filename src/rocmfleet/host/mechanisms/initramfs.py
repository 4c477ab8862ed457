"""Reading and rebuilding initramfs images. A new image replaces the old only once it is checked."""

from __future__ import annotations

import os
from typing import Mapping, NamedTuple

from rocmfleet.host import paths
from rocmfleet.host.errors import HostError
from rocmfleet.host.platforms.generators import Generator
from rocmfleet.host.platforms.registry import GENERATORS
from rocmfleet.host.probe import boot
from rocmfleet.host.reading import names, read, signature
from rocmfleet.host.records import ImageContents, State
from rocmfleet.host.store import state as store
from rocmfleet.host.system import files
from rocmfleet.host.system.commands import run

# Boot loaders that keep their own copy of an image learn of a new one here.
HOOKS = "/etc/initramfs/post-update.d"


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


def require_current(state: State, kernel: str, held: ImageContents) -> None:
    is_foreign = os.path.lexists(paths.MODPROBE) and paths.MODPROBE not in state["files"]
    ours = {} if is_foreign else {paths.MODPROBE: read(paths.MODPROBE)}
    stale = staleness(held, ours, {path: read(path) for path in state["watched"]}, boot.driver_path(kernel))
    if stale:
        raise HostError(
            f"The new initramfs for {kernel} {stale.fault}; the old image was kept.",
            "Look at the initramfs hooks and settings on the host, then run again.",
        )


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
        require_current(state, kernel, held)
        files.sync(staged)
        files.commit(staged, image)
    if names(HOOKS):
        run("run-parts", "--arg=" + kernel, "--arg=" + image, HOOKS, limit="rebuild")
    held["signature"] = signature(image)
    state["images"][kernel] = held
    store.save(state)
