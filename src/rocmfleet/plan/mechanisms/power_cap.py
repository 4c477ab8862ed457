"""The mechanism for `power_cap`: set at once through hwmon, and by a udev rule at each boot."""

from typing import TypedDict

from rocmfleet.hardware import targets
from rocmfleet.hardware.gpus import Gpu
from rocmfleet.host.mechanisms import power_cap as on_host
from rocmfleet.host.mechanisms.power_cap import Cap, Note
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.managed_files import managed
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.results import Action, Change, Check, Result
from rocmfleet.profile.model import Profile

RULES = "/etc/udev/rules.d/zz-rocmfleet-power-cap.rules"
MICROWATTS = 1_000_000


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


def udev_rules(gpus: list[Gpu], cap: int) -> str | None:
    """`bind` comes once the driver has set a card up, and `add` is replayed if the initramfs loaded it."""
    return managed(
        [
            f'ACTION=="add|bind", SUBSYSTEM=="pci", DRIVER=="amdgpu", ATTR{{device}}=="{device:#06x}", '
            f"RUN+=\"/bin/sh -c 'echo {cap} | tee %S%p/hwmon/hwmon*/power1_cap'\""
            for device in sorted({gpu.device for gpu in gpus})
        ]
    )


def misfit(gpu: Gpu, cap: Cap, wanted: int) -> str:
    """Why a card cannot have this cap; empty if it can, or if that cannot be known yet."""
    if gpu.node is not None and not cap["is_offered"]:
        return f"The {gpu} offers no power cap."
    is_low = cap["minimum"] is not None and wanted < cap["minimum"]
    is_high = cap["maximum"] is not None and wanted > cap["maximum"]
    if is_low or is_high:
        limits = f"{in_watts(cap['minimum'])} to {in_watts(cap['maximum'])}"
        return f"`power_cap` is {in_watts(wanted)}, and the {gpu} takes {limits}."
    return ""


def cards_to_cap(draft: Draft, wanted: PowerCap) -> dict[Gpu, Cap]:
    """The cards that match and can take the cap. An integrated GPU is passed over beside a discrete one."""
    matching = [
        gpu
        for gpu in draft.snapshot.gpus
        if gpu.for_compute
        and (not wanted["gpus"] or any(targets.matches(gpu.gfx, name) for name in wanted["gpus"]))
    ]
    if not matching:
        draft.warn("`power_cap` is without effect: the host has no GPU that it is for.")
    cards = {}
    for gpu in [gpu for gpu in matching if not targets.is_integrated(gpu.gfx)] or matching:
        cap = draft.ask(on_host.read_cap, gpu.pci)
        if cap is None:
            continue
        if not (why := misfit(gpu, cap, wanted["watts"] * MICROWATTS)):
            cards[gpu] = cap
        elif draft.going_back:
            draft.warn(
                f"The power cap is left out of that generation. {why}", "Apply a profile for this host."
            )
        else:
            draft.refuse(why, "Correct `power_cap`, or leave it out.")
    return cards


def plan_card(draft: Draft, gpu: Gpu, cap: Cap, wanted: int, note: Note | None) -> None:
    target, is_noted = target_of(gpu.pci), note is not None and note["ours"] == [wanted]
    if cap["now"] is None:
        why = "the card does not show it" if cap["is_offered"] else "the driver is not up"
        draft.checks.append(
            Check(target, Result.NOT_CHECKED, f"{why}, so neither it nor its limits are known")
        )
    elif cap["now"] == wanted:
        draft.checks.append(Check(target, Result.PASSED, f"{in_watts(wanted)} is live"))
    elif is_noted:
        hint = "Run `rocmfleet apply`. If it comes back, something else sets it, such as LACT or CoreCtrl."
        draft.checks.append(
            Check(target, Result.FAILED, f"{in_watts(cap['now'])} is live, not {in_watts(wanted)}", hint)
        )
    if is_noted and cap["now"] in (wanted, None):
        return
    undo = step(on_host.set_cap, gpu.pci, note["ours"][-1]) if note else step(on_host.restore, gpu.pci)
    if cap["now"] == wanted:
        action, diff = Action.RECORD, f" it is {in_watts(wanted)} already\n"
    else:
        action, diff = Action.UPDATE, f"-{in_watts(cap['now'])}\n+{in_watts(wanted)}\n"
    draft.add(Change(target, action, diff, step(on_host.set_cap, gpu.pci, wanted), undo))


def plan_restore(draft: Draft, address: str, note: Note) -> None:
    cap = draft.ask(on_host.read_cap, address)
    if cap and (value := on_host.restored_value(note, cap)):
        diff = f"-{in_watts(cap['now'])}\n+{in_watts(value)}\n"
    else:
        diff = " it does not show our cap, so it is left as it is\n"
    undo = step(on_host.set_cap, address, note["ours"][-1])
    draft.add(Change(target_of(address), Action.RESTORE, diff, step(on_host.restore, address), undo))


def plan(draft: Draft, wanted: PowerCap | None) -> None:
    """Plan the live caps and then the rule, so that a value which a card rejects is not kept for a boot."""
    notes = on_host.notes_of(draft.snapshot.state)
    cards, microwatts = (cards_to_cap(draft, wanted), wanted["watts"] * MICROWATTS) if wanted else ({}, 0)
    for gpu, cap in cards.items():
        plan_card(draft, gpu, cap, microwatts, notes.get(gpu.pci))
    for address in sorted(notes.keys() - {gpu.pci for gpu in cards}):
        plan_restore(draft, address, notes[address])
    draft.own(RULES, udev_rules(list(cards), microwatts))
