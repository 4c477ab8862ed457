"""The mechanism for kernel arguments. The boot loader takes them from a file of ours, or from its entries."""

from collections.abc import Iterable

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import kernel_args as on_host
from rocmfleet.host.mechanisms.trial import PANIC_ARGUMENT
from rocmfleet.host.platforms.registry import BOOT_LOADERS
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.handmade.redaction import without_secret_arguments
from rocmfleet.plan.managed_files import managed
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.results import Action, Change
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.profile.merge import argument_name

TARGET = "kernel arguments"
# The kernel or its tools add up all the values of these. Of any other, the last one counts.
CUMULATIVE = (
    "pci",
    "console",
    "video",
    "acpi_osi",
    "modprobe.blacklist",
    "rd.driver.blacklist",
    "systemd.mask",
)


def namesakes(snapshot: Snapshot, adding: Iterable[str]) -> str:
    """Lines for a diff, on the host's own arguments that have the name of one of ours."""
    entries = snapshot.boot_loader.own_entries(snapshot.facts, list(snapshot.kernels))
    theirs = dict.fromkeys(word for entry in entries for word in entry.arguments)
    lines = []
    for argument in adding:
        name = argument_name(argument)
        for other in theirs:
            if (
                other != argument
                and argument_name(other) == name
                and other not in snapshot.applied.kernel_args
            ):
                effect = "adds to" if name in CUMULATIVE else "comes after, and so replaces,"
                lines.append(f" {argument} {effect} the host's own {without_secret_arguments(other)}\n")
    return "".join(lines)


def plan_entry_files(draft: Draft, wanted: list[str]) -> None:
    snapshot, state, kernels = draft.snapshot, draft.snapshot.state, list(draft.snapshot.kernels)
    if by_grubby := [argument for argument in state["kernel_args"] if argument not in wanted]:
        diff = "".join(f"-{argument}\n" for argument in by_grubby)
        undo = step(on_host.change, by_grubby, [])
        draft.add(
            Change(
                "grubby", Action.UPDATE, diff, step(on_host.drop_through_grubby, by_grubby), undo, boot=True
            )
        )
    places = on_host.places(snapshot.facts, kernels)
    adding = [argument for argument in wanted if any(argument not in present for present in places.values())]
    dropping = [
        argument
        for argument in state["entry_args"]
        if argument not in wanted and not (argument == PANIC_ARGUMENT and state["trial"])
    ]
    if not (adding or dropping):
        return
    diff = "".join([*(f"-{argument}\n" for argument in dropping), *(f"+{argument}\n" for argument in adding)])
    diff += namesakes(snapshot, adding) + "".join(f" in {path}\n" for path in places)
    if adding and on_host.missing_template(snapshot.facts, kernels):
        diff += f" in {paths.KERNEL_CMDLINE}, which is made from the first of those, for later kernels\n"
    # Each argument has its own undo, since a trial keeps only the first one for a target.
    for argument in dropping:
        undo = step(on_host.change, [argument], [])
        draft.add(Change(argument, Action.CHECK, step=step(on_host.change, [], [argument]), undo=undo))
    for argument in (argument for argument in adding if argument not in state["entry_args"]):
        undo = step(on_host.change, [], [argument])
        draft.add(Change(argument, Action.CHECK, step=step(on_host.change, [argument], []), undo=undo))
    draft.add(Change(TARGET, Action.UPDATE, diff, step(on_host.change, adding, dropping), boot=True))


def plan_drop_ins(draft: Draft, wanted: list[str]) -> None:
    """Write the file of the host's loader, and take away that of any loader which it no longer has."""
    snapshot = draft.snapshot
    in_menu = snapshot.facts["boot_menu"].split()
    for loader in BOOT_LOADERS.values():
        arguments = wanted if loader is snapshot.boot_loader else []
        if loader.drop_in:
            content = managed([loader.drop_in_line(arguments)]) if arguments else None
            remark = namesakes(
                snapshot, (one for one in arguments if one not in snapshot.applied.kernel_args)
            )
            draft.own(loader.drop_in, content, loader.trigger, boot=True, remark=remark)
        if loader.trigger:
            is_stale = bool(in_menu) and any(argument not in in_menu for argument in arguments)
            draft.fire(loader.trigger, stale=is_stale, boot=True)


def obstacle(snapshot: Snapshot) -> str:
    """Why the host cannot take arguments, as the end of a sentence; empty if it can."""
    loader = snapshot.boot_loader
    if loader.drop_in:
        return ""
    if not loader.has_entry_files:
        return "the menu that boots the host is kept by neither update-grub nor grubby nor kernel-install"
    entries = loader.own_entries(snapshot.facts, list(snapshot.kernels))
    return "" if any(entry.path for entry in entries) else "no file in loader/entries boots this system"


def plan(draft: Draft, desired: Desired) -> bool:
    """Plan the arguments, and say whether the host can take them."""
    wanted, why = desired.kernel_args, obstacle(draft.snapshot)
    if wanted and why:
        draft.refuse_step(f"{' '.join(wanted)} was left out: {why}.", "Add it in the host's own boot loader.")
        return False
    if draft.snapshot.boot_loader.has_entry_files:
        plan_entry_files(draft, wanted)
    plan_drop_ins(draft, wanted)
    return True
