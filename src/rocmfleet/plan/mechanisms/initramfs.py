"""The mechanism for the initramfs. An image is rebuilt exactly when what it holds is out of date."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import initramfs as on_host
from rocmfleet.host.records import ImageContents
from rocmfleet.host.system import files
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.mechanisms.modprobe import OptionsFile
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.results import Action, Change
from rocmfleet.plan.model.snapshot import Kernel, Snapshot

NEVER_READ: ImageContents = {"signature": "", "whole": True, "files": {}, "driver": ""}


@dataclass(frozen=True)
class Images:
    rebuilt: list[Kernel] = field(default_factory=list)
    learnt: dict[str, ImageContents] = field(default_factory=dict)
    """By kernel, what the host has yet to note of its image."""


def contents(draft: Draft, kernel: Kernel) -> ImageContents | None:
    """What an image holds: from the host's note while it is the same file, and otherwise by unpacking it."""
    if not kernel.image_stamp:
        return {**NEVER_READ, "whole": False}
    noted = draft.snapshot.state["images"].get(kernel.version, NEVER_READ)
    if noted["signature"] == kernel.image_stamp["signature"]:
        return noted
    return draft.ask(on_host.read_image, kernel.version)


def why_stale(
    snapshot: Snapshot, kernel: Kernel, held: ImageContents, options: OptionsFile, edited: Collection[str]
) -> str:
    """Why an image has to be rebuilt; empty if it need not be."""
    if not kernel.image_stamp and not held["whole"]:
        return "it is missing"
    # What an image holds of somebody else's file under our name is not our business.
    ours = {} if options.is_foreign else {paths.MODPROBE: options.content}
    foreign: dict[str, str | None] = dict.fromkeys([*snapshot.state["watched"], *edited])
    for path, file in snapshot.facts["modprobe_files"].items():
        if path in foreign and path not in edited:
            foreign[path] = file["text"]
    if stale := on_host.staleness(held, ours, foreign, kernel.driver if kernel.driver_stamp else ""):
        return stale.reason
    if on_host.holds_older_module(held, kernel.image_stamp, kernel.driver_stamp):
        return "it holds another amdgpu module"
    if snapshot.boot_loader.keeps_copies and kernel.image in snapshot.state["unfinished"]:
        return "the boot loader's copy of it may be out of date"
    return ""


def plan(draft: Draft, options: OptionsFile, edited: Collection[str], *, new_driver: bool) -> Images:
    """Plan the rebuilds. `edited` are the foreign modprobe.d files that this plan changes."""
    snapshot, images = draft.snapshot, Images()
    has_options = bool(options.content) and not options.is_foreign
    had_options = snapshot.file(paths.MODPROBE) is not None and not options.is_foreign
    is_untouched = not had_options and all(
        held.get("is_foreign") for held in snapshot.state["images"].values()
    )
    if is_untouched and not (has_options or edited or new_driver):
        return images
    for kernel in snapshot.kernels.values():
        if not kernel.generator:
            continue
        # An image cannot hold a file that the host has never had, so it need not be unpacked.
        held = NEVER_READ if is_untouched and has_options else contents(draft, kernel)
        why = why_stale(snapshot, kernel, held, options, edited) if held else ""
        if new_driver and not why:
            why = "the amdgpu module changes"
        if why and draft.can_write(kernel.image):
            rebuild = step(on_host.rebuild, kernel.version)
            draft.add(Change(kernel.image, Action.REBUILD, f" {why}\n", rebuild, boot=True))
            images.rebuilt.append(kernel)
        if held and held != snapshot.state["images"].get(kernel.version):
            images.learnt[kernel.version] = held
    return images


def check_room(draft: Draft, rebuilt: list[Kernel], reserved: Mapping[str, int]) -> None:
    """Refuse rebuilds that the host forbids or has no room for. `reserved` is what a trial needs besides."""
    if rebuilt and draft.snapshot.facts["images_are_frozen"]:
        draft.refuse(
            "The initramfs has to be rebuilt, and the host's update-initramfs.conf forbids that.",
            "Set update_initramfs=yes there.",
        )
    if rebuilt and not draft.snapshot.boot_loader.reads_images:
        draft.obstruct(
            "The initramfs has to be rebuilt, and the host boots a unified kernel image, which has its own.",
            "Take the module options and the driver out of this host's profile, and set them by hand.",
        )
    for_images = on_host.room_for(max((kernel.image_bytes for kernel in rebuilt), default=0))
    for folder, needed in {**reserved, "/boot": for_images + reserved.get("/boot", 0)}.items():
        free = draft.ask(files.free_bytes, folder) if needed else None
        if free is not None and free < needed:
            draft.refuse(
                f"{folder} has {free >> 20} MiB free, and this change needs {(needed >> 20) + 1} MiB.",
                "Uninstall a kernel that you no longer use.",
            )
