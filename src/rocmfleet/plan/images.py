"""The mechanism for the initramfs. An image is rebuilt exactly when what it holds is out of date."""

import json
import re
from posixpath import dirname
from typing import Any

from rocmfleet.host import paths
from rocmfleet.host.initramfs import room_for
from rocmfleet.plan import ownership
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.results import Change, step
from rocmfleet.plan.snapshot import Kernel, Snapshot

NEVER_READ = {"signature": "", "whole": True, "files": {}, "driver": ""}


def uses_dracut(snapshot: Snapshot) -> bool:
    named_so = any(kernel.image.endswith(".img") for kernel in snapshot.kernels.values())
    return snapshot.has("dracut") and (named_so or not snapshot.has("mkinitramfs"))


def size(kernel: Kernel) -> int:
    return int(kernel.image_signature.split(":")[1]) if kernel.image_signature else 0


def contents(draft: Draft, kernel: Kernel) -> dict[str, Any] | None:
    """From the host's note while the image is the same file; otherwise by unpacking it."""
    if not kernel.image_signature:
        return {**NEVER_READ, "whole": False}
    noted: dict[str, Any] = draft.snapshot.state["images"].get(kernel.version, NEVER_READ)
    if noted["signature"] == kernel.image_signature:
        return noted
    found: dict[str, Any] | None = json.loads(draft.ask("image " + kernel.version) or "null")
    return found


def has_foreign_options(draft: Draft) -> bool:
    """Whether somebody else's file has the name of ours. What images hold of it is not our business."""
    is_claimed = any(change.target == paths.MODPROBE for change in draft.changes)
    return ownership.is_foreign(draft.snapshot, paths.MODPROBE) and not is_claimed


def staleness(draft: Draft, kernel: Kernel, held: dict[str, Any], wanted: str | None) -> str:
    if not held["whole"]:
        return "it is damaged" if kernel.image_signature else "it is missing"
    if held["files"].get(paths.MODPROBE) != wanted and not has_foreign_options(draft):
        return "its module options are out of date"
    edited = [
        change.target for change in draft.changes if change.boot and change.action in ("retire", "restore")
    ]
    for path in sorted({*edited, *draft.snapshot.state["watched"]} & held["files"].keys()):
        if path in edited or held["files"][path] != draft.snapshot.facts.get("modprobe " + path):
            return f"its copy of {path} is out of date"
    if held["driver"] and kernel.driver_signature:
        image_written, module_written = (
            int(one.split(":")[n]) for one, n in ((kernel.image_signature, 2), (kernel.driver_signature, 2))
        )
        if held["driver"] != dirname(kernel.driver) or module_written > image_written:
            return "it holds another amdgpu module"
    return ""


def plan(draft: Draft, *, new_driver: bool) -> dict[str, Any]:
    """Answer with what was learnt of the images, for the host to note."""
    snapshot, learnt = draft.snapshot, {}
    wanted = None if has_foreign_options(draft) else draft.content_of(paths.MODPROBE)
    untouched = not snapshot.state["images"] and (
        snapshot.file(paths.MODPROBE) is None or has_foreign_options(draft)
    )
    edits = any(change.boot and change.action == "retire" for change in draft.changes)
    if not (snapshot.has("dracut") or snapshot.has("mkinitramfs")) or (
        untouched and not (wanted or edits or new_driver)
    ):
        return {}
    for kernel in snapshot.kernels.values():
        # An image cannot hold a file that the host has never had, so it need not be unpacked.
        held = NEVER_READ if untouched and wanted else contents(draft, kernel)
        why = staleness(draft, kernel, held, wanted) if held else ""
        if new_driver:
            why = why or "the amdgpu module changes"
        if why and draft.can_write(kernel.image):
            rebuild = step("initramfs.rebuild", kernel=kernel.version)
            draft.changes.append(Change(kernel.image, "rebuild", f" {why}\n", rebuild, boot=True))
        if held and held != snapshot.state["images"].get(kernel.version):
            learnt[kernel.version] = held
    return learnt


def check_room(draft: Draft, reserved: int) -> None:
    """`reserved` is what a trial keeps in /boot, and the room that it leaves for a kernel upgrade."""
    snapshot = draft.snapshot
    rebuilt = {change.target for change in draft.changes if change.action == "rebuild"}
    sizes = [size(kernel) for kernel in snapshot.kernels.values() if kernel.image in rebuilt]
    if sizes and re.search(r"(?m)^update_initramfs=no\b", snapshot["initramfs-policy"]):
        draft.refuse(
            "The initramfs has to be rebuilt, and the host's update-initramfs.conf forbids that.",
            "Set update_initramfs=yes there.",
        )
    needed = room_for(max(sizes, default=0)) + reserved
    if needed and (free := draft.ask("space /boot")) and int(free) < needed:
        draft.refuse(
            f"/boot has {int(free) >> 20} MiB free, and this change needs {(needed >> 20) + 1} MiB.",
            "Uninstall a kernel that you no longer use.",
        )
