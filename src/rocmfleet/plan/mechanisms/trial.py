"""The mechanism that gives new boot settings, or a new kernel, one try."""

from posixpath import dirname

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import fallback as host_fallback
from rocmfleet.host.mechanisms import trial as on_host
from rocmfleet.host.records import RebootPolicy
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.goals import Apply, Goal
from rocmfleet.plan.model.results import Action, Change, HostStatus
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.profile.merge import argument_name

TARGET = "trial boot"
KERNEL_BYTES = 32 << 20  # vmlinuz, System.map and config of one more kernel.


def fallback_condition(draft: Draft) -> host_fallback.Condition:
    """How the fallback is, if the next boot depends on it. During a try, that is the boot unit's business."""
    snapshot = draft.snapshot
    asked = draft.ask(host_fallback.condition) if snapshot.fallback and not snapshot.is_on_trial else None
    return asked or {"damage": "", "is_stale": False}


def needs_renewal(draft: Draft) -> bool:
    """Whether arming the trial again would put its fallback right."""
    condition = fallback_condition(draft)
    return bool(condition["damage"] or condition["is_stale"]) and not draft.snapshot.lost_fallback_kernel


def obstacle_to_trial(draft: Draft) -> str:
    """Why the host cannot have a trial boot, as the end of a sentence; empty if it can."""
    snapshot = draft.snapshot
    running = snapshot.running_kernel
    if not snapshot.boot_loader.may_count_tries(snapshot.facts):
        return "it needs GRUB, or systemd-boot with entry files, and neither started this boot"
    if not snapshot.facts["has_systemd"]:
        return "it needs systemd"
    if snapshot.default_boot.other_system:
        return f"{snapshot.default_boot.other_system} boots next, and would use up the try"
    if not snapshot.fallback and not (running and running.image_stamp):
        return "the running kernel is no longer in /boot"
    if snapshot.lost_fallback_kernel and (snapshot.bad_kernel or fallback_condition(draft)["damage"]):
        return f"the fallback's kernel {snapshot.lost_fallback_kernel} has been uninstalled"
    support = draft.ask(on_host.support, snapshot.facts["boot_loader"])
    return support["obstacle"] if support else ""


def has_its_files(draft: Draft) -> bool:
    """Say whether the trial's files can be written without touching anybody else's."""
    snapshot = draft.snapshot
    recorded = {*snapshot.state["files"], *snapshot.state["made"]}
    for path in paths.TRIAL_FILES:
        if snapshot.file(path) is not None and path not in recorded:
            draft.obstruct(
                f"A trial boot needs the name {path}, and the host has no record that what is there is ours.",
                "Move it away, then run again.",
            )
            return False
    return all(map(draft.can_write, paths.TRIAL_FILES))


def reboot_policy(goal: Goal, snapshot: Snapshot) -> RebootPolicy:
    """A way back has no profile, and goes by the latest that the host was given."""
    generations = snapshot.state["generations"]
    said = generations[max(generations, key=int)]["profile"] if generations else {}
    if isinstance(goal, Apply):
        said = dict(goal.profile.data)
    return {
        "is_manual": said.get("reboot") == "manual",
        "unlocks_disks": said.get("disk_unlock") == "automatic",
    }


def description(draft: Draft, *, new_driver: bool) -> str:
    snapshot, condition = draft.snapshot, fallback_condition(draft)
    loader, running, coming = snapshot.boot_loader, snapshot.running_kernel, snapshot.waiting_kernel
    text = " one try at the next boot; if it fails, the host goes back to its last good settings\n"
    if coming:
        text += f" and from the kernel {coming} to {snapshot.running}\n"
    if new_driver:
        module = running.patched if running and running.patched else "that the kernel ships"
        text += f" and to the amdgpu module {module}\n"
    if condition["damage"]:
        text += f" the fallback is mended, since {condition['damage']}\n"
    elif condition["is_stale"]:
        text += " the try has the arguments and the image that have changed since the fallback was kept\n"
    folder = loader.fallback_folder(snapshot.facts)
    text += f" until then: {paths.TRIAL_UNIT}, {folder}, {loader.trial_traces},\n"
    places = paths.TRIAL_PANIC if loader.drop_in else f"the entry files and {paths.KERNEL_CMDLINE}"
    return text + f" and {on_host.PANIC_ARGUMENT} in {places}\n"


def plan(
    draft: Draft, goal: Goal, desired: Desired, dropped: list[str], *, new_driver: bool, rebuilds: bool
) -> bool:
    """Plan a trial for the next boot, and say whether there is one. `dropped` are the settings that go."""
    snapshot = draft.snapshot
    if obstacle := obstacle_to_trial(draft):
        draft.note(
            f"No trial boot is possible here, as {obstacle}.",
            "If the host does not come back, it will need someone at its console.",
        )
        return False
    if not has_its_files(draft):
        return False
    dropped_parameters = (name for name in map(argument_name, dropped) if "." in name)
    arm = step(
        on_host.arm,
        loader=snapshot.facts["boot_loader"],
        kernel="" if snapshot.next_version == snapshot.default_boot.kernel else snapshot.next_version,
        changing=sorted({*desired.parameters, *dropped_parameters}),
        expected=desired.parameters,
        new_driver=new_driver,
        rebuilds=rebuilds,
        policy=reboot_policy(goal, snapshot),
    )
    draft.add(Change(TARGET, Action.ARM, description(draft, new_driver=new_driver), arm, first=True))
    if snapshot.boot_loader.trigger:
        draft.fire(snapshot.boot_loader.trigger, stale=snapshot.file(paths.TRIAL_PANIC) is None)
    return True


def reserved_room(draft: Draft) -> dict[str, int]:
    """By folder, the bytes that a new trial keeps there, with room for a kernel upgrade."""
    snapshot = draft.snapshot
    running = snapshot.running_kernel
    if not running or snapshot.fallback:
        return {}
    support = draft.ask(on_host.support, snapshot.facts["boot_loader"])
    needs_a_copy = support is not None and not support["links"]
    folder = dirname(snapshot.boot_loader.fallback_folder(snapshot.facts))
    return {folder: running.image_bytes + KERNEL_BYTES * (2 if needs_a_copy else 1)}


def tell(draft: Draft) -> None:
    """Say how the host's trial stands, or what became of the last one."""
    snapshot, state = draft.snapshot, draft.snapshot.state
    fallback, open_trial = state["fallback"], state["trial"]
    if open_trial and open_trial["why"]:
        hint = "The last good settings come into effect at the next boot."
        if not open_trial["policy"]["is_manual"]:
            hint += " The host reboots by itself if it is idle and would come back."
        draft.warn(f"This trial boot has failed: {open_trial['why']}.", hint)
    elif snapshot.is_on_trial:
        draft.note("This is a trial boot, and it is not confirmed yet.")
    elif fallback and draft.blocked != HostStatus.ROLLED_BACK and not snapshot.bad_kernel:
        tried = (
            f" of generation {fallback['generation']}" if fallback["generation"] != state["current"] else ""
        )
        draft.note(f"The trial boot{tried} failed, and the host went back: {fallback['why']}.")
    if open_trial and snapshot.lost_fallback_kernel:
        draft.warn(
            f"The fallback's kernel {snapshot.lost_fallback_kernel} has been uninstalled, "
            "so a failed try would leave the host without its modules.",
            "Install that kernel again.",
        )
    if fallback and state["unfinished"]:
        draft.warn(
            f"The host could not restore {', '.join(state['unfinished'])} after its trial boot.",
            f"`rocmfleet history` says why. Mend it, and run `rocmfleet rollback --to {state['current']}`.",
        )
