"""GRUB's menu, and which of its entries boots by itself. These functions only work on text."""

from __future__ import annotations

import re
import shlex
from typing import NamedTuple, Sequence

from rocmfleet.host.platforms.entries import Entry, kernel_in, words

ID_OPTIONS = ("--id", "$menuentry_id_option")


class Item(NamedTuple):
    entry: Entry
    names: list[set[str]]
    """The position, the title and the id of its submenu, if it is in one, and then its own."""


def heading(line: str) -> tuple[str, str]:
    """The title and the id that a `menuentry` or `submenu` line gives."""
    try:
        parts = shlex.split(line.replace("--id=", "--id "))
    except ValueError:
        return "", ""
    title = parts[1] if len(parts) > 1 else ""
    return title, next((name for option, name in zip(parts, parts[1:]) if option in ID_OPTIONS), title)


def items(menu: str, leading: Sequence[Entry] = ()) -> list[Item]:
    """The entries of a menu, after those that `blscfg` puts at its top."""
    listed = [Item(entry, [{str(place), entry.title, entry.id}]) for place, entry in enumerate(leading)]
    top, inner = len(leading) - 1, -1
    submenu: tuple[str, set[str]] | None = None
    for line in menu.split("\n"):
        command, *rest = words(line) or [""]
        if line == "}" or (command in ("menuentry", "submenu") and not line[0].isspace()):
            submenu = None
        if command == "submenu" or (command == "menuentry" and not submenu):
            top, inner = top + 1, -1
        if command == "submenu":
            title, name = heading(line)
            submenu = name, {str(top), title, name}
        elif command == "menuentry" and submenu:
            (title, name), inner = heading(line), inner + 1
            listed.append(Item(Entry(f"{submenu[0]}>{name}", title), [submenu[1], {str(inner), title, name}]))
        elif command == "menuentry":
            title, name = heading(line)
            listed.append(Item(Entry(name, title), [{str(top), title, name}]))
        elif command.startswith("linux") and rest and "vmlinu" in rest[0] and len(listed) > len(leading):
            entry = listed[-1].entry._replace(kernel=kernel_in(rest[0]), arguments=rest[1:], is_linux=True)
            listed[-1] = listed[-1]._replace(entry=entry)
    return listed


def chosen_name(menu: str, environment: str) -> str:
    """What names the entry that boots next: `grub-reboot`, the saved entry, or the menu itself."""
    saved = dict(line.partition("=")[::2] for line in environment.split("\n"))
    default = (re.findall(r"""set default=["']?([^"'\n]*)""", menu) or ["${saved_entry}"])[-1]
    return saved.get("next_entry") or (saved.get("saved_entry", "") if "saved_entry" in default else default)


def default_entry(listed: Sequence[Item], name: str) -> Entry | None:
    """The entry of that name. GRUB boots the first if there is none."""
    parts = name.split(">")
    for item in listed:
        if len(parts) == len(item.names) and all(part in names for part, names in zip(parts, item.names)):
            return item.entry
    return listed[0].entry if listed else None
