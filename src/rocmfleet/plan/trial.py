"""The mechanism that gives new boot settings one try. `host/trial.py` carries it out."""

import json

from rocmfleet.host import paths
from rocmfleet.plan import images
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.results import Change, step
from rocmfleet.profile.merge import argument_name

TRIAL = "trial boot"
KERNEL_BYTES = 32 << 20  # vmlinuz, System.map and config of one more kernel.


def has_its_files(draft: Draft) -> bool:
    """Say whether the trial's files can be written without touching anybody else's."""
    snapshot = draft.snapshot
    for path in paths.TRIAL_FILES:
        if snapshot.file(path) is not None and path not in (
            *snapshot.state["files"],
            *snapshot.state["made"],
        ):
            draft.obstruct(
                f"A trial boot needs the name {path}, and the host has no record that what is there is ours.",
                "Move it away, then run again.",
            )
            return False
    return all(map(draft.can_write, paths.TRIAL_FILES))


def plan(draft: Draft, desired: Desired, dropped: list[str], *, new_driver: bool) -> int:
    """Answer with the bytes of /boot that the trial reserves."""
    snapshot = draft.snapshot
    running = snapshot.kernels.get(snapshot.running)
    obstacle, links = "", True
    if not (snapshot["grub-menu"] and snapshot.has("update-grub")):
        obstacle = "it needs GRUB with update-grub"
    elif not snapshot["systemd"]:
        obstacle = "it needs systemd"
    elif not snapshot.state["trial"] and not (running and running.image_signature):
        obstacle = "the running kernel is no longer in /boot"
    else:
        found = json.loads(draft.ask("grub") or '{"obstacle": "", "links": true}')
        obstacle, links = found["obstacle"], found["links"]
    if obstacle:
        draft.note(
            f"No trial boot is possible here, as {obstacle}.",
            "If the host does not come back, it will need someone at its console.",
        )
        return 0
    if not has_its_files(draft):
        return 0
    changing = sorted(
        {*desired.parameters, *(argument_name(one) for one in dropped if "." in argument_name(one))}
    )
    arm = step("trial.arm", changing=changing, expected=desired.parameters, new_driver=new_driver)
    diff = " one try at the next boot; if it fails, the host goes back to its last good settings\n"
    if new_driver:
        module = running.patched if running and running.patched else "that the kernel ships"
        diff += f" and to the amdgpu module {module}\n"
    diff += f" until then: {', '.join(paths.TRIAL_FILES)} and a block in {paths.GRUB_CUSTOM}\n"
    draft.changes.append(Change(TRIAL, "arm", diff, arm, first=True))
    draft.follow_up(
        "update-grub",
        stale=not snapshot.state["trial"],
    )
    if not running or snapshot.state["trial"]:
        return 0
    return images.size(running) + KERNEL_BYTES * (1 if links else 2)
