"""The kernel that boots next. A package manager brings it, so a plan only reports it, or has it tried."""

from dataclasses import replace

from rocmfleet.host.mechanisms import initramfs as host_initramfs
from rocmfleet.host.mechanisms import trial as host_trial
from rocmfleet.host.records import ImageContents
from rocmfleet.host.system import package_locks
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.mechanisms import initramfs, trial
from rocmfleet.plan.model.calls import question, step
from rocmfleet.plan.model.goals import Apply, Goal, Rollback, WaitingKernel
from rocmfleet.plan.model.results import Action, Cause, Change, Check, Result
from rocmfleet.plan.model.snapshot import Kernel, Snapshot

WAITING, FITNESS = "kernel", "next boot"
TRIED_BY = (WaitingKernel.TRY, WaitingKernel.RETRY)


def is_taken(goal: Goal) -> bool:
    return isinstance(goal, Apply) and goal.kernel in TRIED_BY


def choose(draft: Draft, goal: Goal) -> None:
    """Plan for another kernel than the one that would boot, if the goal retries one or goes back from one."""
    snapshot, bad, chosen = draft.snapshot, draft.snapshot.bad_kernel, ""
    is_retrying = isinstance(goal, Apply) and goal.kernel == WaitingKernel.RETRY
    if isinstance(goal, Rollback) and goal.bad_kernel:
        version, good = goal.bad_kernel["version"], goal.bad_kernel["good"]
        note = step(host_trial.note_bad_kernel, goal.bad_kernel)
        draft.add(
            Change(f"kernel {version}", Action.RECORD, " the host has failed with it\n", note, first=True)
        )
        if good in snapshot.kernels and not trial.obstacle_to_trial(draft):
            chosen = good
    elif is_retrying and bad and snapshot.kernels[bad["version"]].has_driver:
        chosen, forget = bad["version"], step(host_trial.note_bad_kernel, None)
        draft.add(Change(f"kernel {chosen}", Action.RECORD, " it is tried again\n", forget))
    draft.snapshot = replace(snapshot, chosen_kernel=chosen) if chosen else snapshot


def needs_try(draft: Draft, goal: Goal) -> bool:
    """Whether the next boot needs a trial although no boot setting changes."""
    snapshot, state = draft.snapshot, draft.snapshot.state
    if isinstance(goal, Rollback) and goal.as_stored:
        return False
    if trial.needs_renewal(draft):
        return True
    if snapshot.chosen_kernel or (state["way_back"] and (state["unfinished"] or not snapshot.bad_kernel)):
        return True
    return is_taken(goal) and bool(snapshot.waiting_kernel) and (not state["trial"] or is_held_back(snapshot))


def is_held_back(snapshot: Snapshot) -> bool:
    """Whether the loader has been told to boot an older kernel, before this one came."""
    open_trial = snapshot.state["trial"]
    if open_trial:
        return bool(open_trial["entry"]) and open_trial["tries"] != snapshot.next_version
    return bool(snapshot.state["way_back"])


def waiting(snapshot: Snapshot) -> list[Check]:
    if not snapshot.waiting_kernel:
        return []
    when = "waits for a trial boot" if is_held_back(snapshot) else "boots next"
    return [
        Check(
            WAITING,
            Result.AWAITING_REBOOT,
            f"{snapshot.waiting_kernel} {when}; {snapshot.running} is running",
        )
    ]


def check_waiting(draft: Draft, goal: Goal) -> bool:
    """Say that another kernel boots next, and whether the goal needs that reboot."""
    snapshot = draft.snapshot
    if isinstance(goal, Apply):
        is_needed = goal.kernel != WaitingKernel.POSTPONE
    else:
        is_only_compared = isinstance(goal, Rollback) and goal.as_stored
        is_needed = not is_only_compared and bool(snapshot.bad_kernel or snapshot.chosen_kernel)
    if is_needed:
        draft.checks += waiting(snapshot)
    return is_needed and bool(snapshot.waiting_kernel)


def module_fault(snapshot: Snapshot, kernel: Kernel) -> tuple[str, str] | None:
    """What the kernel that boots next lacks of the driver, as a clause, and what to do."""
    running = snapshot.running_kernel
    needs_dkms = "amdgpu-dkms" in snapshot.packages or (running is not None and running.uses_dkms)
    if needs_dkms and not kernel.uses_dkms:
        hint = (
            f"Install its headers and run `dkms autoinstall -k {kernel.version}`, or uninstall that kernel."
        )
        return f"{kernel.version}, which boots next, has no DKMS build of amdgpu", hint
    if not kernel.has_driver:
        extra = "linux-modules-extra" if snapshot.facts["package_manager"] == "apt" else "kernel-modules"
        hint = f"Uninstall that kernel, or install its {extra} package if it has one."
        return f"{kernel.version}, which boots next, has no amdgpu", hint
    return None


def image_fault(draft: Draft, kernel: Kernel) -> tuple[str, str] | None:
    held = initramfs.contents(draft, kernel) if kernel.generator else None
    if held and not held["whole"]:
        lack = f"has no whole initramfs: {kernel.image} is missing or damaged"
        return f"{kernel.version}, which boots next, {lack}", "Rebuild it on the host."
    return None


def menu_fault(snapshot: Snapshot) -> tuple[str, str] | None:
    """What is wrong with the loader's own choice, as a clause, and what to do."""
    if not snapshot.default_boot.missing:
        return None
    return (
        f"the boot menu starts the kernel {snapshot.default_boot.missing}, whose file or modules are missing",
        "Install that kernel again, or take its entry out of the menu, as `update-grub` does.",
    )


def fallback_fault(draft: Draft) -> tuple[str, str] | None:
    """What is wrong with a fallback that the next boot depends on, as a clause, and what to do."""
    snapshot, damage = draft.snapshot, trial.fallback_condition(draft)["damage"]
    lost = snapshot.lost_fallback_kernel
    if lost and (damage or snapshot.state["way_back"]):
        hint = f"Install {lost} again"
        if snapshot.bad_kernel:
            hint += f", or uninstall {snapshot.bad_kernel['version']} and run `rocmfleet apply`"
        return (
            f"the next boot depends on the fallback, and its kernel {lost} has been uninstalled",
            hint + ".",
        )
    if damage:
        return f"the next boot has no fallback, since {damage}", "`rocmfleet apply` mends it."
    return None


def has_booted(snapshot: Snapshot, kernel: Kernel) -> bool:
    """Whether this boot came from this very image, which then need not be unpacked."""
    stamp = kernel.image_stamp
    return (
        kernel.version == snapshot.running
        and stamp is not None
        and stamp["mtime"] < snapshot.facts["booted_at"]
    )


def image_to_note(draft: Draft) -> dict[str, ImageContents]:
    """What `fitness` has found by unpacking the next kernel's image, by that kernel."""
    snapshot, kernel = draft.snapshot, draft.snapshot.next_kernel
    held = snapshot.answer(question(host_initramfs.read_image, kernel.version)) if kernel else None
    noted = snapshot.state["images"].get(snapshot.next_version, initramfs.NEVER_READ)
    if not held or held["signature"] == noted["signature"]:
        return {}
    return {snapshot.next_version: {**held, "is_foreign": True}}


def fitness(draft: Draft) -> Check | None:
    """A failed check, if the next boot would not bring the GPU up as things are."""
    snapshot, kernel = draft.snapshot, draft.snapshot.next_kernel
    if not kernel or snapshot.default_boot.other_system:
        return None
    fault = menu_fault(snapshot) or fallback_fault(draft) or module_fault(snapshot, kernel)
    if not fault and not has_booted(snapshot, kernel):
        fault = image_fault(draft, kernel)
    if not fault:
        return None
    if installer := draft.ask(package_locks.holder):
        return Check(FITNESS, Result.NOT_CHECKED, f"{installer} is at work on the packages", cause=Cause.BUSY)
    return Check(FITNESS, Result.FAILED, *fault)


def tell(draft: Draft) -> None:
    """Say what is unusual about the next boot, whatever the goal."""
    snapshot, bad = draft.snapshot, draft.snapshot.bad_kernel
    if other := snapshot.default_boot.other_system:
        draft.note(f"The next boot is another system: {other}.")
    if bad and not snapshot.chosen_kernel:
        opening = f"The kernel {bad['version']} is first in the boot menu, and {bad['rejection']['message']}."
        hint = "Uninstall it or wait for a newer one. `rocmfleet rollout --retry` tries it again."
        if snapshot.next_version == bad["good"]:
            draft.warn(f"{opening} The host stays on {bad['good']}.", hint)
        elif snapshot.fallback:
            draft.warn(opening, hint)
        else:
            draft.warn(
                f"{opening} The host cannot be kept on {bad['good']}, so it boots that kernel again.", hint
            )
