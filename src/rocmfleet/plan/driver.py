"""The mechanism for the kernel module: in-tree, AMD's DKMS package, or a patched tree."""

from rocmfleet.host import paths
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.results import Change, step
from rocmfleet.profile.model import Driver

TARGET = "amdgpu module"


def secure_boot_obstacle(draft: Draft) -> tuple[str, str] | None:
    certificate = draft.ask("secure-boot")
    if certificate in (None, "off", "enrolled"):
        return None
    return (
        "Secure Boot is on and DKMS's key is not enrolled, so a DKMS module would not load.",
        f"Run `dkms generate_mok; mokutil --import {certificate}`, and confirm at the console on the next boot.",
    )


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
        and wanted.name not in snapshot["driver-sources"].split()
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
    elif wanted and wanted.name and wanted.name not in snapshot["driver-sources"].split():
        draft.refuse(
            "The source of that generation's driver is no longer on the host.", "Apply its profile again."
        )


def plan(draft: Draft, desired: Desired, recipe: Driver | None) -> bool:
    """Say whether the module changes."""
    snapshot, name = draft.snapshot, desired.driver.name if desired.driver else ""
    by_package = any(change.boot for change in draft.changes if change.target == "packages")
    plan_source(draft, desired, recipe)
    draft.own(paths.DKMS_FORCE, paths.DKMS_NAME + "\n" if name else None)
    behind = [one for one in snapshot.kernels.values() if one.patched != name or (name and not one.uses_dkms)]
    resumed = TARGET in snapshot.state["unfinished"]
    if behind or resumed:
        if name:
            draft.changes.append(
                Change(f"{paths.DKMS_NAME}/{name}", "build", step=step("driver.build", name=name))
            )
        running = snapshot.kernels.get(snapshot.running)
        choose, undo = (
            step("driver.choose", name=one or None) for one in (name, running and running.patched)
        )
        diff = "".join(
            f"-{one.version}: {one.patched or 'stock'}\n+{one.version}: {name or 'stock'}\n" for one in behind
        )
        draft.changes.append(Change(TARGET, "install" if name else "restore", diff, choose, undo, boot=True))
    changing = bool(behind) or resumed or by_package
    if (
        changing
        and desired.driver
        and desired.driver.source != "in-tree"
        and (obstacle := secure_boot_obstacle(draft))
    ):
        draft.refuse(*obstacle)
    if desired.driver and desired.driver.source == "amdgpu-dkms" and by_package:
        draft.changes.append(Change(TARGET, "", step=step("driver.require_packaged")))
    return changing
