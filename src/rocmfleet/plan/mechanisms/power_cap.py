"""The mechanism for `power_cap`: set at once through hwmon, and by a udev rule at each boot."""

from typing import Any, TypedDict

from rocmfleet.hardware import targets
from rocmfleet.hardware.gpus import Gpu
from rocmfleet.host.mechanisms import power_cap as on_host
from rocmfleet.host.mechanisms.power_cap import Cap, Note
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.managed_files import managed
from rocmfleet.plan.model.calls import Question, question, step
from rocmfleet.plan.model.results import Action, Change, Check, Result
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.profile.model import Profile

RULES = "/etc/udev/rules.d/zz-rocmfleet-power-cap.rules"
MICROWATTS = 1_000_000
# What a plan goes by until the host has answered, which for a saved snapshot may be never.
UNKNOWN_CAP = Cap(device="", is_offered=True, now=None, minimum=None, maximum=None, default=None)


class PowerCap(TypedDict):
    watts: int
    gpus: list[str]
    """The profile's `gpu`. With none, the cap is for every GPU."""


def derive(value: str, profile: Profile) -> PowerCap:
    return {"watts": int(value), "gpus": list(profile.gpu)}


def in_watts(microwatts: int | None) -> str:
    return "unknown" if microwatts is None else f"{microwatts / MICROWATTS:g} W"


def target_of(address: str) -> str:
    return f"power cap of {address}"


def udev_rule(gpu: Gpu, value: int) -> str:
    """`bind` comes once the driver has set a card up, and `add` is replayed if the initramfs loaded it."""
    return (
        f'ACTION=="add|bind", SUBSYSTEM=="pci", DRIVER=="amdgpu", ATTR{{device}}=="{gpu.device:#06x}", '
        f"RUN+=\"/bin/sh -c 'echo {value} | tee %S%p/hwmon/hwmon*/power1_cap'\""
    )


def likely_questions(snapshot: Snapshot) -> list[Question[Any]]:
    return [question(on_host.has_udev), *(question(on_host.read_cap, gpu.pci) for gpu in snapshot.gpus)]


def misfit(gpu: Gpu, cap: Cap, value: int) -> str:
    """Why a card cannot have this cap; empty if it can, or if that cannot be known yet."""
    if gpu.node is not None and not cap["is_offered"]:
        return f"The {gpu} offers no power cap."
    if not on_host.is_within_limits(value, cap):
        limits = f"{in_watts(cap['minimum'])} to {in_watts(cap['maximum'])}"
        return f"`power_cap` is {in_watts(value)}, and the {gpu} takes {limits}."
    return ""


def cards_to_cap(draft: Draft, wanted: PowerCap) -> dict[Gpu, Cap]:
    """The cards that match and can take the cap. An integrated GPU is passed over beside a discrete one."""
    matching = [
        gpu for gpu in draft.snapshot.gpus if gpu.for_compute and targets.is_for(wanted["gpus"], gpu.gfx)
    ]
    if not matching:
        draft.warn("`power_cap` is without effect: the host has no GPU that it is for.")
    cards = {}
    for gpu in [gpu for gpu in matching if not targets.is_integrated(gpu.gfx)] or matching:
        cap = draft.ask(on_host.read_cap, gpu.pci) or UNKNOWN_CAP
        if not (why := misfit(gpu, cap, wanted["watts"] * MICROWATTS)):
            cards[gpu] = cap
        elif draft.going_back:
            draft.warn(
                f"The power cap is left out of that generation. {why}", "Apply a profile for this host."
            )
        else:
            draft.refuse(why, "Correct `power_cap`, or leave it out.")
    return cards


def check_card(draft: Draft, gpu: Gpu, cap: Cap, value: int) -> None:
    """A difference is a failure once the host has been given this cap. Until then it is only a change."""
    target, given = target_of(gpu.pci), draft.snapshot.applied.others.get(on_host.KEY)
    if cap["now"] is None:
        why = "the card does not show it" if cap["is_offered"] else "the driver is not up"
        draft.checks.append(Check(target, Result.NOT_CHECKED, why))
    elif cap["now"] == value:
        unchecked = "; the card does not show its limits" if None in (cap["minimum"], cap["maximum"]) else ""
        draft.checks.append(Check(target, Result.PASSED, f"{in_watts(value)} is live{unchecked}"))
    elif given and given["watts"] * MICROWATTS == value:
        hint = "Run `rocmfleet apply`. If it comes back, look for another program that sets it."
        draft.checks.append(
            Check(target, Result.FAILED, f"{in_watts(cap['now'])} is live, not {in_watts(value)}", hint)
        )


def plan_card(draft: Draft, gpu: Gpu, cap: Cap, value: int, note: Note | None) -> None:
    if note and cap is not UNKNOWN_CAP and note["device"] != cap["device"]:
        note = None
    if note and note["ours"] == [value] and cap["now"] in (value, None):
        return
    if cap["now"] == value:
        action, diff = Action.RECORD, f" it is {in_watts(value)} already\n"
    elif not cap["is_offered"]:
        action, diff = Action.RECORD, f" the udev rule offers it {in_watts(value)} once its driver is up\n"
    else:
        action, diff = Action.UPDATE, f"-{in_watts(cap['now'])}\n+{in_watts(value)}\n"
    by_rule = udev_rule(gpu, cap["now"] or 0) in (draft.snapshot.file(RULES) or "")
    undo = step(on_host.set_cap, gpu.pci, note["ours"][-1]) if note else step(on_host.restore, gpu.pci)
    draft.add(Change(target_of(gpu.pci), action, diff, step(on_host.set_cap, gpu.pci, value, by_rule), undo))


def plan_restore(draft: Draft, address: str, note: Note) -> None:
    cap = draft.ask(on_host.read_cap, address) or UNKNOWN_CAP
    if cap["device"] == note["device"] and cap["is_offered"] and cap["now"] is None:
        draft.refuse_step(
            f"The GPU at {address} does not show its power cap, so it may still have ours.",
            "Run again later. A reboot also ends it.",
        )
        return
    value = on_host.restored_value(note, cap)
    if value is None:
        diff = " it does not show our cap, so it is left as it is\n"
    elif value == cap["now"]:
        diff = f" it keeps {in_watts(value)}, which it had before\n"
    else:
        diff = f"-{in_watts(cap['now'])}\n+{in_watts(value)}\n"
    # A trial that fails puts our cap back, but only on the card that had it.
    undo = step(on_host.set_cap, address, note["ours"][-1]) if value else None
    draft.add(Change(target_of(address), Action.RESTORE, diff, step(on_host.restore, address), undo))


def plan(draft: Draft, wanted: PowerCap | None) -> None:
    """Plan the live caps and then the rule, so that a value which a card rejects is not kept for a boot."""
    notes = on_host.notes_of(draft.snapshot.state)
    cards, value = (cards_to_cap(draft, wanted), wanted["watts"] * MICROWATTS) if wanted else ({}, 0)
    for gpu, cap in cards.items():
        check_card(draft, gpu, cap, value)
        plan_card(draft, gpu, cap, value, notes.get(gpu.pci))
    for address in sorted(notes.keys() - {gpu.pci for gpu in cards}):
        plan_restore(draft, address, notes[address])
    draft.own(RULES, managed(sorted({udev_rule(gpu, value) for gpu in cards})))
    if cards and draft.ask(on_host.has_udev) is False:
        draft.refuse_step(
            "The host has no udev, so the power cap will not outlast this boot.", "Install udev."
        )
