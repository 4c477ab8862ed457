"""The mechanism for the kernel module: in-tree, AMD's DKMS package, or a patched tree."""

from rocmfleet.host import paths
from rocmfleet.plan import packages
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.results import Change, step
from rocmfleet.plan.snapshot import Snapshot
from rocmfleet.profile.model import Driver

TARGET = packages.MODULE_TARGET


def secure_boot_obstacle(draft: Draft) -> tuple[str, str] | None:
    certificate = draft.ask("secure-boot")
    if certificate in (None, "off", "enrolled"):
        return None
    return (
        "Secure Boot is on and DKMS's key is not enrolled, so a DKMS module would not load.",
        f"Run `dkms generate_mok; mokutil --import {certificate}`, "
        "and confirm at the console on the next boot.",
    )


def has_source(snapshot: Snapshot, name: str) -> bool:
    return name in snapshot.state["drivers"] and name in snapshot["driver-sources"].split()


def plan_source(draft: Draft, desired: Desired, recipe: Driver | None) -> None:
    snapshot, wanted = draft.snapshot, desired.driver
    if wanted and wanted.source != "amdgpu-dkms" and snapshot.had_amd_driver:
        draft.refuse(
            f"The profile asks for the {wanted.source} driver, and amdgpu-dkms was installed before us.",
            "Uninstall it by hand.",
        )
    if (
        wanted
        and wanted.name
        and recipe
        and recipe.archive
        and not has_source(snapshot, wanted.name)
        and draft.can_write("/usr/src")
    ):
        arguments = {
            "sha256": recipe.archive.sha256,
            "directory": recipe.directory,
            "patch_list": recipe.patches,
        }
        diff = "".join(f"+patch {name}\n" for name, _ in recipe.patches)
        target = f"/usr/src/{paths.DKMS_NAME}-{wanted.name}"
        draft.changes.append(
            Change(target, "upload", diff, step("driver.unpack", name=wanted.name, **arguments))
        )
    elif wanted and wanted.name and not recipe and not has_source(snapshot, wanted.name):
        draft.refuse(
            "The source of that generation's driver is no longer on the host.", "Apply its profile again."
        )


def plan_patched(draft: Draft, desired: Desired, recipe: Driver | None) -> None:
    snapshot, name = draft.snapshot, desired.driver.name if desired.driver else ""
    plan_source(draft, desired, recipe)
    draft.own(paths.DKMS_FORCE, paths.DKMS_NAME + "\n" if name else None)
    behind = []
    for kernel in snapshot.kernels.values():
        if kernel.patched not in ("", name, *snapshot.state["drivers"]):
            message = (
                f"{kernel.version} has {paths.DKMS_NAME}/{kernel.patched}, and no record that it is ours."
            )
            report = draft.obstruct if name else draft.warn
            report(
                message, f"If it is not needed, run `dkms remove {paths.DKMS_NAME}/{kernel.patched} --all`."
            )
        elif kernel.patched != name or (name and not kernel.uses_dkms):
            behind.append(kernel)
    if not behind and TARGET not in snapshot.state["unfinished"]:
        return
    if name:
        draft.changes.append(
            Change(f"{paths.DKMS_NAME}/{name}", "build", step=step("driver.build", name=name))
        )
    running = snapshot.kernels.get(snapshot.running)
    choose, undo = (step("driver.choose", name=one or None) for one in (name, running and running.patched))
    diff = "".join(
        f"-{one.version}: {one.patched or 'stock'}\n+{one.version}: {name or 'stock'}\n" for one in behind
    )
    draft.changes.append(Change(TARGET, "install" if name else "restore", diff, choose, undo, boot=True))


def plan(draft: Draft, desired: Desired, recipe: Driver | None, tools: list[str]) -> bool:
    """Plan the module together with the packages, and say whether the module changes."""
    source = desired.driver.source if desired.driver else "in-tree"
    # DKMS has to be there before a patched module comes, and still there when it goes.
    if source != "patched":
        plan_patched(draft, desired, recipe)
    packages.plan(draft, desired, tools)
    if source == "patched":
        plan_patched(draft, desired, recipe)
    changing = draft.changes_boot
    if changing and source != "in-tree" and (obstacle := secure_boot_obstacle(draft)):
        draft.refuse(*obstacle)
    if changing and source == "amdgpu-dkms":
        draft.changes.append(Change("amdgpu-dkms", "", step=step("driver.require_packaged")))
    return changing
