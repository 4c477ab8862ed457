"""Kernel arguments, where each boot entry has a file. Elsewhere they are in a file of ours.

Ours go after an entry's own, and displace none. The files are edited here, since grubby would change the
rescue entry and /etc/default/grub too, and delete every other argument of the same name.
"""

from __future__ import annotations

import os
from typing import Sequence

from rocmfleet.host import paths
from rocmfleet.host.platforms import bls
from rocmfleet.host.platforms.registry import BOOT_LOADERS
from rocmfleet.host.probe import boot, menus
from rocmfleet.host.probe.records import BootMenu
from rocmfleet.host.records import State
from rocmfleet.host.store import state as store
from rocmfleet.host.system import boot_disk, files, owned_files
from rocmfleet.host.system.commands import run


def places(menu: BootMenu, kernels: Sequence[str]) -> dict[str, list[str]]:
    """The files that take our arguments, with the arguments that each has."""
    own = [entry.path for entry in BOOT_LOADERS[menu["boot_loader"]].own_entries(menu, kernels)]
    texts = menu["boot_entries"]
    return {
        path: bls.arguments_in(path, texts[path]) for path in (*own, paths.KERNEL_CMDLINE) if path in texts
    }


def had_by_itself(state: State, argument: str, path: str) -> bool:
    """Whether a file had an argument before we added it to the others. A newer entry is as its template."""
    noted = state["entry_args"][argument]
    return noted.get(bls.lasting_name(path), noted.get(paths.KERNEL_CMDLINE, False))


def missing_template(menu: BootMenu, kernels: Sequence[str]) -> str | None:
    """What to put in /etc/kernel/cmdline if the host needs one.

    Without it, kernel-install copies the running command line, which lacks what is new, and in a trial has
    what must not last. RHEL 8 does not use it.
    """
    texts = menu["boot_entries"]
    own = [arguments for path, arguments in places(menu, kernels).items() if bls.is_entry(path)]
    if paths.KERNEL_CMDLINE in texts or not own or "$kernelopts" in own[0]:
        return None
    return texts.get(paths.STOCK_KERNEL_CMDLINE) or " ".join(own[0]) + "\n"


def add(state: State, arguments: list[str]) -> None:
    """Add arguments to each of this system's entries that lacks them."""
    template = missing_template(menus.boot_menu(), boot.kernels())
    if template:
        owned_files.make_folder(state, os.path.dirname(paths.KERNEL_CMDLINE))
        owned_files.write_shared(state, paths.KERNEL_CMDLINE, template)
    present = places(menus.boot_menu(), boot.kernels())
    for argument in arguments:
        noted = {bls.lasting_name(path): argument in present[path] for path in present}
        state["entry_args"].setdefault(argument, noted)
    store.save(state)
    for path in present:
        text = "\n".join(owned_files.read_lines(path))
        for argument in arguments:
            if argument not in present[path]:
                text = bls.with_argument(path, text, argument)
        owned_files.write_shared(state, path, text)


def drop(state: State, arguments: list[str]) -> None:
    """Take out those of these arguments that we added."""
    ours = [argument for argument in arguments if argument in state["entry_args"]]
    for path in places(menus.boot_menu(), boot.kernels()):
        text = "\n".join(owned_files.read_lines(path))
        for argument in ours:
            if not had_by_itself(state, argument, path):
                text = bls.without_argument(path, text, argument)
        owned_files.write_shared(state, path, text)
    for argument in ours:
        del state["entry_args"][argument]
    store.save(state)


def drop_template(state: State) -> None:
    """Delete the /etc/kernel/cmdline that we made, once it has no argument of ours."""
    if paths.KERNEL_CMDLINE in state["made"] and not state["entry_args"]:
        files.discard(paths.KERNEL_CMDLINE)


def change(state: State, adding: list[str], dropping: list[str]) -> None:
    drop(state, dropping)
    if adding:
        add(state, adding)
    if not (state["trial"] or state["way_back"]):
        drop_template(state)
    boot_disk.settle()


def drop_through_grubby(state: State, arguments: list[str]) -> None:
    """Take out what 0.1.0 had grubby add everywhere, and bring back what grubby deleted for it."""
    for argument in arguments:
        run("grubby", "--update-kernel=ALL", "--remove-args=" + argument)
        if state["kernel_args"][argument]:
            run("grubby", "--update-kernel=ALL", "--args=" + " ".join(state["kernel_args"][argument]))
        del state["kernel_args"][argument]
        store.save(state)
