"""Whether the kernel that boots next will bring the GPU up. Nothing is rebooted otherwise."""

from rocmfleet.plan import driver, images
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.planner import Plan


def judge(plan: Plan) -> Draft:
    """What the plan itself is about to mend does not count."""
    snapshot = plan.snapshot
    draft, kernel, running = Draft(snapshot), snapshot.next_kernel, snapshot.kernels.get(snapshot.running)
    mended = {change.target for change in plan.changes if change.boot}
    for blacklist in plan.blacklists:
        draft.refuse(f"Not rebooted: {blacklist}.", "The host would come back without its driver.")
    if snapshot.unsettled_packages and "packages" not in snapshot.state["unfinished"]:
        listed = ", ".join(snapshot.unsettled_packages)
        draft.refuse(
            f"Not rebooted: the package manager has unfinished work: {listed}.",
            "Run `apt-get --fix-broken install` on the host.",
        )
    if kernel is None:
        draft.refuse("Not rebooted: it is not known which kernel would boot.", "Reboot it by hand.")
        return draft
    if kernel.image not in mended and (held := images.contents(draft, kernel)) and not held["whole"]:
        draft.refuse(f"Not rebooted: {kernel.image} is missing or damaged.", "Rebuild it on the host.")
    if not mended & {driver.TARGET, "packages"}:
        needs_dkms = "amdgpu-dkms" in snapshot.packages or (running is not None and running.uses_dkms)
        if not kernel.driver or (needs_dkms and not kernel.uses_dkms):
            draft.refuse(
                f"Not rebooted: {kernel.version}, which boots next, "
                f"has no {'DKMS build of ' * bool(kernel.driver)}amdgpu.",
                f"Look at `dkms status`, and run `dkms autoinstall -k {kernel.version}`.",
            )
        elif kernel.uses_dkms and (obstacle := driver.secure_boot_obstacle(draft)):
            draft.refuse("Not rebooted: " + obstacle[0], obstacle[1])
    return draft
