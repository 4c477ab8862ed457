"""Our marked block in a file that others write to as well. These functions only work on text.

The markers show people where our lines are. They do not make a line ours: whatever else has been put
between them stays in the file.
"""

from __future__ import annotations

from rocmfleet.host import paths

ADDED_NEWLINE = " (the line above had no newline)"
MENU_OPENING = "menuentry 'Last good settings (rocmfleet)'"


def is_marker(line: str) -> bool:
    return line.rstrip() in (paths.BEGIN, paths.BEGIN + ADDED_NEWLINE, paths.END)


def between_markers(lines: list[str]) -> list[int]:
    """The indexes of the lines inside any block. One that is never closed runs to the end."""
    indexes, inside = [], False
    for index, line in enumerate(lines):
        if is_marker(line):
            inside = line.startswith(paths.BEGIN)
        elif inside:
            indexes.append(index)
    return indexes


def assigned_name(line: str) -> str:
    """The variable that a line of /etc/environment sets or unsets, as pam_env reads it."""
    line = line.lstrip(" \t")
    if line.startswith("export "):
        line = line[len("export ") :]
    name = line.partition("#")[0].partition("=")[0]
    return name if name.isascii() and name.replace("_", "a").isalnum() else ""


def our_variables(lines: list[str], written: str) -> list[int]:
    """The indexes of the lines that we wrote, or that somebody has given another value since."""
    inside, recorded = between_markers(lines), set(filter(None, written.split("\n")))
    ours = [index for index in inside if lines[index] in recorded]
    missing = set(map(assigned_name, recorded)) - {assigned_name(lines[index]) for index in ours}
    for index in inside:
        if assigned_name(lines[index]) in missing:
            missing.remove(assigned_name(lines[index]))
            ours.append(index)
    return sorted(ours)


def our_menu(lines: list[str]) -> list[int]:
    """The indexes of the trial's entry and counter in GRUB's custom.cfg, which end in one `fi`."""
    ours, within = [], False
    for index in between_markers(lines):
        within = within or lines[index].startswith(MENU_OPENING)
        if within:
            ours.append(index)
            within = lines[index].rstrip() != "fi"
    return ours


def rewritten(lines: list[str], ours: list[int], content: str | None) -> str:
    """The file without our lines and the markers, and with `content` in a block at its end, where it wins."""
    dropped = {*ours, *(index for index, line in enumerate(lines) if is_marker(line))}
    text = "\n".join(line for index, line in enumerate(lines) if index not in dropped)
    for index, line in enumerate(lines):
        nothing_follows = line.endswith(ADDED_NEWLINE) and dropped >= set(range(index, len(lines) - 1))
        if nothing_follows and not lines[-1] and text.endswith("\n"):
            text = text[:-1]
            break
    if content is None:
        return text
    begin = paths.BEGIN
    if text and not text.endswith("\n"):
        begin = "\n" + paths.BEGIN + ADDED_NEWLINE
    return f"{text}{begin}\n{content}{paths.END}\n"
