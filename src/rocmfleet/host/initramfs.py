"""Reading and rebuilding initramfs images. A new image replaces the old only once it is checked."""

from __future__ import annotations

import json
import os

from rocmfleet.host import files, paths
from rocmfleet.host import state as store
from rocmfleet.host.commands import attempt, run
from rocmfleet.host.probe import driver_path, image_path
from rocmfleet.host.reading import names, read, signature, which
from rocmfleet.host.wire import HostError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rocmfleet.host.state import State


def uses_dracut(image: str) -> bool:
    return image.endswith(".img") or not which("mkinitramfs")


def room_for(image_bytes: int) -> int:
    return image_bytes + image_bytes // 10


def contents(image: str, *, dracut: bool) -> dict[str, Any]:
    """The image's copy of /etc/modprobe.d, its amdgpu module, and whether it unpacks at all."""
    with files.scratch() as folder:
        if dracut:
            outcome = attempt("lsinitrd", "--unpack", image, cwd=folder, limit="rebuild")
        else:
            outcome = attempt("unmkinitramfs", image, folder, limit="rebuild")
        if "No space left" in outcome.errors:
            raise HostError(f"/run is too small to unpack {image}.", "Free some space there.")
        copies, driver, has_init = {}, "", False
        for part in (folder, *(f"{folder}/{name}" for name in ("early", "early2", "early3", "main"))):
            has_init = has_init or os.path.lexists(part + "/init")
            for name in names(part + "/etc/modprobe.d"):
                copies["/etc/modprobe.d/" + name] = read(f"{part}/etc/modprobe.d/{name}") or ""
            for inside, _, modules in os.walk(part + "/usr/lib/modules"):
                if any(module.startswith("amdgpu.ko") for module in modules):
                    driver = inside.partition("/lib/modules/")[2].partition("/")[2]
    return {"whole": has_init and not outcome.status, "files": copies, "driver": driver}


def describe(kernel: str) -> str:
    image = image_path(kernel)
    before = signature(image)
    return json.dumps({**contents(image, dracut=uses_dracut(image)), "signature": before})


def check(found: dict[str, Any], kernel: str, state: State) -> None:
    problem = "" if found["whole"] else "does not unpack"
    is_foreign = os.path.lexists(paths.MODPROBE) and paths.MODPROBE not in state["files"]
    if not is_foreign and found["files"].get(paths.MODPROBE) != read(paths.MODPROBE):
        problem = problem or f"does not hold the present {paths.MODPROBE}"
    for path in state["watched"]:
        if path in found["files"] and found["files"][path] != read(path):
            problem = problem or f"holds an old {path}"
    if found["driver"] not in ("", os.path.dirname(driver_path(kernel))):
        problem = problem or "holds another amdgpu module than the one on disk"
    if problem:
        raise HostError(
            f"The new initramfs for {kernel} {problem}; the old image was kept.",
            "Look at the initramfs hooks and settings on the host, then run again.",
        )


def rebuild(state: State, kernel: str) -> None:
    image = image_path(kernel)
    dracut = uses_dracut(image)
    store.sweep(state)
    files.require_space("/boot", room_for(os.path.getsize(image)) if os.path.exists(image) else 0)
    # Some dracut releases write over the image, and delete it when the disk fills.
    with store.scratch(state, "/boot") as folder:
        staged = f"{folder}/{os.path.basename(image)}"
        if dracut:
            run("dracut", "--force", "--quiet", staged, kernel, limit="rebuild")
        else:
            run("update-initramfs", "-c", "-k", kernel, "-b", folder, limit="rebuild")
        found = contents(staged, dracut=dracut)
        check(found, kernel, state)
        files.sync(staged)
        files.commit(staged, image)
    hooks = "/etc/initramfs/post-update.d"
    if names(hooks):
        # Boot loaders that keep their own copy of the image learn of it here.
        run("run-parts", "--arg=" + kernel, "--arg=" + image, hooks, limit="rebuild")
    state["images"][kernel] = {**found, "signature": signature(image)}
    store.save(state)
