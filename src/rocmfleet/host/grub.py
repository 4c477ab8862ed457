"""The boot loader: what it can do on this host, and kernel arguments where grubby keeps them."""

from __future__ import annotations

import json
import os
import shlex

from rocmfleet.host import paths
from rocmfleet.host import state as store
from rocmfleet.host.commands import attempt, run
from rocmfleet.host.reading import read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.state import State

# GRUB cannot write its environment block on these, so it could not count a try.
READ_ONLY_TO_GRUB = ("btrfs", "zfs")


def describe(_: str) -> str:
    """Why a trial boot is not possible, if it is not, and whether /boot takes hard links."""
    system = attempt("grub-probe", "--target=fs", paths.GRUB_CONFIG)
    layers = attempt("grub-probe", "--target=abstraction", paths.GRUB_CONFIG).output.split()
    obstacle = ""
    if system.status:
        obstacle = "grub-probe cannot find the boot disk"
    elif layers or system.output.strip() in READ_ONLY_TO_GRUB:
        obstacle = f"GRUB cannot write to /boot on {' and '.join(layers) or system.output.strip()}"
    elif "custom.cfg" not in (read(paths.GRUB_CONFIG) or ""):
        obstacle = f"{paths.GRUB_CONFIG} does not read custom.cfg"
    elif os.stat("/boot").st_dev != os.stat(paths.GRUB_CONFIG).st_dev:
        obstacle = "/boot/grub is on another file system than /boot"
    return json.dumps({"obstacle": obstacle, "links": system.output.strip() != "fat"})


def entries(_: str) -> str:
    """The arguments of each boot entry that grubby knows, one entry to a line."""
    lines = run("grubby", "--info=ALL").splitlines()
    return "\n".join(shlex.split(line[5:] or "''")[0] for line in lines if line.startswith("args="))


def set_arguments(state: State, wanted: list[str]) -> None:
    """grubby replaces an argument of the same name, so the one that it displaces is noted."""
    ours = state["kernel_args"]
    for argument in [argument for argument in ours if argument not in wanted]:
        run("grubby", "--update-kernel=ALL", "--remove-args=" + argument)
        if ours[argument]:
            run("grubby", "--update-kernel=ALL", "--args=" + " ".join(ours[argument]))
        del ours[argument]
    found = dict.fromkeys(entries("").split())
    for argument in wanted:
        name = argument.partition("=")[0]
        ours.setdefault(argument, [one for one in found if one.partition("=")[0] == name])
    store.save(state)
    if wanted:
        run("grubby", "--update-kernel=ALL", "--args=" + " ".join(wanted))
