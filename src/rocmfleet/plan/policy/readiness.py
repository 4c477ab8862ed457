"""Whether the kernel that boots next will bring the GPU up. Nothing is rebooted otherwise."""

from rocmfleet.plan.draft import Draft
from rocmfleet.plan.mechanisms import driver, initramfs, packages
from rocmfleet.plan.model.snapshot import Kernel, Snapshot
from rocmfleet.plan.planner import Plan


def require_module(draft: Draft, kernel: Kernel) -> None:
    snapshot = draft.snapshot
    running = snapshot.running_kernel
    needs_dkms = "amdgpu-dkms" in snapshot.packages or (running is not None and running.uses_dkms)
    if not kernel.driver or (needs_dkms and not kernel.uses_dkms):
        lacking = "DKMS build of amdgpu" if kernel.driver else "amdgpu"
        draft.refuse(
            f"Not rebooted: {kernel.version}, which boots next, has no {lacking}.",
            f"Look at `dkms status`, and run `dkms autoinstall -k {kernel.version}`.",
        )
    elif kernel.uses_dkms and (obstacle := driver.secure_boot_obstacle(draft)):
        draft.refuse("Not rebooted: " + obstacle[0], obstacle[1])


def assess(plan: Plan, snapshot: Snapshot) -> Draft:
    """Find what forbids a reboot. What the plan itself is about to mend does not count."""
    draft, kernel = Draft(snapshot), snapshot.next_kernel
    mended = {change.target for change in plan.changes if change.boot}
    for blacklist in plan.blacklists:
        draft.refuse(f"Not rebooted: {blacklist}.", "The host would come back without its driver.")
    if snapshot.unsettled_packages and not packages.was_cut_off(snapshot):
        draft.refuse(
            "Not rebooted: the package manager has unfinished work: "
            f"{', '.join(snapshot.unsettled_packages)}.",
            "Run `apt-get --fix-broken install` on the host.",
        )
    if kernel is None:
        draft.refuse("Not rebooted: it is not known which kernel would boot.", "Reboot it by hand.")
        return draft
    if kernel.image not in mended and (held := initramfs.contents(draft, kernel)) and not held["whole"]:
        draft.refuse(f"Not rebooted: {kernel.image} is missing or damaged.", "Rebuild it on the host.")
    if not mended & {driver.TARGET, packages.TARGET}:
        require_module(draft, kernel)
    return draft
