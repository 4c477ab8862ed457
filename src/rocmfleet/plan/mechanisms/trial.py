"""The mechanism that gives new boot settings one try."""

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import trial as on_host
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.results import Action, Change
from rocmfleet.profile.merge import argument_name

KERNEL_BYTES = 32 << 20  # vmlinuz, System.map and config of one more kernel.


def obstacle_to_trial(draft: Draft) -> str:
    """Why the host cannot have a trial boot, as the end of a sentence; empty if it can."""
    snapshot = draft.snapshot
    running = snapshot.running_kernel
    if not snapshot.boot_loader.may_count_tries(snapshot.facts["boot_menu"]):
        return "it needs GRUB with update-grub"
    if not snapshot.facts["has_systemd"]:
        return "it needs systemd"
    if not snapshot.state["trial"] and not (running and running.image_stamp):
        return "the running kernel is no longer in /boot"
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


def plan(draft: Draft, desired: Desired, dropped: list[str], *, new_driver: bool) -> bool:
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
        changing=sorted({*desired.parameters, *dropped_parameters}),
        expected=desired.parameters,
        new_driver=new_driver,
    )
    diff = " one try at the next boot; if it fails, the host goes back to its last good settings\n"
    if new_driver:
        running = snapshot.running_kernel
        module = running.patched if running and running.patched else "that the kernel ships"
        diff += f" and to the amdgpu module {module}\n"
    diff += f" until then: {', '.join(paths.TRIAL_FILES)} and a block in {paths.GRUB_CUSTOM}\n"
    draft.add(Change("trial boot", Action.ARM, diff, arm, first=True))
    if snapshot.boot_loader.trigger:
        draft.fire(snapshot.boot_loader.trigger, stale=not snapshot.state["trial"])
    return True


def reserved_bytes(draft: Draft) -> int:
    """What a new trial keeps in /boot, and the room that it leaves there for a kernel upgrade."""
    snapshot = draft.snapshot
    running = snapshot.running_kernel
    if not running or snapshot.state["trial"]:
        return 0
    support = draft.ask(on_host.support, snapshot.facts["boot_loader"])
    needs_a_copy = support is not None and not support["links"]
    return running.image_bytes + KERNEL_BYTES * (2 if needs_a_copy else 1)
