"""A boot menu's entries, whichever loader shows them, and the kernel command lines in them."""

from __future__ import annotations

import re
from typing import NamedTuple, Sequence

# Each of these stops a boot before the network is up.
RESCUE_WORDS = frozenset(
    (
        "single",
        "recovery",
        "rescue",
        "emergency",
        "systemd.unit=rescue.target",
        "systemd.unit=emergency.target",
    )
)


class Entry(NamedTuple):
    id: str
    """How the loader is told to boot it."""
    title: str
    kernel: str = ""
    """The version of its kernel; empty if that cannot be told."""
    arguments: Sequence[str] = ()
    is_linux: bool = False
    path: str = ""
    """Its file, if it has one of its own."""

    @property
    def is_rescue(self) -> bool:
        return self.kernel.startswith("0-rescue") or not RESCUE_WORDS.isdisjoint(self.arguments)


def version_order(version: str) -> list[tuple[int, str]]:
    return [
        (int(part), "") if part.isdigit() else (-1, part) for part in re.findall(r"[0-9]+|[a-z]+", version)
    ]


def words(command_line: str) -> list[str]:
    """The arguments of a command line, each as it is written. One in double quotes may hold spaces."""
    return re.findall(r'(?:\\.|"(?:\\.|[^"\\])*"|\S)+', command_line)


def kernel_in(path: str) -> str:
    named = re.search(r"vmlinu[xz]-([^/]+?)(\.efi\.signed)?$", path)
    return named[1] if named else ""


def root_device(arguments: Sequence[str]) -> str:
    return next((word for word in reversed(arguments) if word.startswith("root=")), "")


def is_own(entry: Entry, cmdline: str, kernels: Sequence[str]) -> bool:
    """Whether an entry starts the installation that is running with this command line, in the usual way."""
    if not entry.is_linux or entry.is_rescue or "osprober-" in entry.id:
        return False
    roots = {root_device(entry.arguments), root_device(words(cmdline))} - {""}
    # update-grub may have come to spell the same disk in another way since this boot.
    return len(roots) < 2 or (not entry.path and entry.kernel in kernels)
