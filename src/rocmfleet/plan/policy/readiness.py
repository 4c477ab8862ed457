"""Whether the kernel that boots next will bring the GPU up. Nothing is rebooted otherwise."""

from dataclasses import replace

from rocmfleet.host.records import Trigger
from rocmfleet.host.system import package_locks
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.mechanisms import driver, next_kernel, packages, trial
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.plan.planner import Plan


def assess(plan: Plan, snapshot: Snapshot) -> Draft:
    """Find what forbids a reboot. What the plan itself is about to mend does not count."""
    draft = Draft(replace(snapshot, chosen_kernel=plan.kernel))
    kernel, mended = draft.snapshot.next_kernel, {change.target for change in plan.changes if change.boot}
    if draft.ask(package_locks.holder):
        return draft  # It is a blocker, and whatever is half done now may be whole when it has finished.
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
    faults = [] if kernel.image in mended else [next_kernel.image_fault(draft, kernel)]
    targets = {change.target for change in plan.changes}
    if Trigger.UPDATE_GRUB.value not in targets:
        faults.append(next_kernel.menu_fault(snapshot))
    if trial.TARGET not in targets:
        faults.append(next_kernel.fallback_fault(draft))
    if not mended & {driver.TARGET, packages.TARGET}:
        faults.append(next_kernel.module_fault(draft.snapshot, kernel))
        if kernel.uses_dkms and (obstacle := driver.secure_boot_obstacle(draft)):
            draft.refuse("Not rebooted: " + obstacle[0], obstacle[1])
    for fault, hint in filter(None, faults):
        draft.refuse(f"Not rebooted: {fault}.", hint)
    return draft
