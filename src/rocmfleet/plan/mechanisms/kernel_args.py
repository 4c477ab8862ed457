"""The mechanism for kernel arguments. The boot loader takes them from a file of ours, or through its tool."""

from rocmfleet.host.mechanisms import kernel_args as on_host
from rocmfleet.host.platforms.registry import BOOT_LOADERS
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.managed_files import managed
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.results import Action, Change


def plan_with_tool(draft: Draft, wanted: list[str]) -> None:
    loader, added = draft.snapshot.facts["boot_loader"], draft.snapshot.state["kernel_args"]
    entries = draft.ask(on_host.list_entries, loader) if wanted else None
    diff = "".join(f"-{argument}\n" for argument in added if argument not in wanted)
    for argument in wanted:
        if argument not in added or any(argument not in entry for entry in entries or ()):
            diff += f"+{argument}\n"
    if diff:
        update = step(on_host.set_arguments, loader, wanted)
        draft.add(Change("kernel arguments", Action.UPDATE, diff, update, boot=True))


def plan_drop_ins(draft: Draft, wanted: list[str]) -> None:
    """Write the file of the host's loader, and take away that of any loader which it no longer has."""
    in_menu = draft.snapshot.facts["boot_menu"].split()
    for loader in BOOT_LOADERS.values():
        arguments = wanted if loader is draft.snapshot.boot_loader else []
        if loader.drop_in:
            content = managed([loader.drop_in_line(arguments)]) if arguments else None
            draft.own(loader.drop_in, content, loader.trigger, boot=True)
        if loader.trigger:
            is_stale = bool(in_menu) and any(argument not in in_menu for argument in arguments)
            draft.fire(loader.trigger, stale=is_stale, boot=True)


def plan(draft: Draft, desired: Desired) -> bool:
    """Plan the arguments, and say whether the host can take them."""
    loader, wanted = draft.snapshot.boot_loader, desired.kernel_args
    if wanted and not (loader.has_argument_tool or loader.drop_in):
        draft.refuse_step(
            f"{' '.join(wanted)} was left out: the host has neither update-grub nor grubby.",
            "Add it in the host's own boot loader.",
        )
        return False
    if loader.has_argument_tool:
        plan_with_tool(draft, wanted)
    plan_drop_ins(draft, wanted)
    return True
