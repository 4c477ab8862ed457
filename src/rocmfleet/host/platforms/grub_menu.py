"""Which kernel boots next, by GRUB's menu and its environment block."""

from __future__ import annotations

import re
import shlex
from typing import Iterator, Sequence


def version_order(version: str) -> list[tuple[int, str]]:
    return [
        (int(part), "") if part.isdigit() else (-1, part) for part in re.findall(r"[0-9]+|[a-z]+", version)
    ]


def entries(menu: str) -> Iterator[tuple[set[str], str]]:
    """Every way of naming each entry (position, title, id), with the kernel that it boots."""
    top, inner = -1, -1
    names: set[str] = set()
    for line in menu.split("\n"):
        if line.lstrip().startswith(("menuentry ", "submenu ")):
            nested = line[0].isspace()
            top, inner = (top, inner + 1) if nested else (top + 1, -1)
            try:
                names = {*shlex.split(line)[1:], f"{top}>{inner}" if nested else str(top)}
            except ValueError:
                names = set()
        elif kernel := re.match(r"\s*linux\S*\s+\S*vmlinuz-(\S+)", line):
            yield names, kernel[1]


def next_kernel(kernels: Sequence[str], menu: str, environment: str) -> str:
    """The boot loader's choice where it can be read; otherwise the newest, as loaders default to."""
    saved = dict(line.partition("=")[::2] for line in environment.split("\n"))
    defaults = re.findall(r'set default="(.*)"', menu) or ["${saved_entry}"]
    default = saved.get("saved_entry", "") if defaults[-1] == "${saved_entry}" else defaults[-1]
    chosen = saved.get("next_entry") or default
    last = chosen if re.fullmatch(r"[0-9>]*", chosen) else chosen.rpartition(">")[2]
    named = [kernel for names, kernel in entries(menu) if (last or "0") in names]
    named += [kernel for kernel in kernels if chosen.endswith("-" + kernel)]  # A BLS entry's id.
    return next(
        (kernel for kernel in named if kernel in kernels), max(kernels, key=version_order, default="")
    )
