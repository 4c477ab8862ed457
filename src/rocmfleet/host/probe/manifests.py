"""Comparing an unpacked tree with its manifest, quickly enough for the probe.

A manifest has a row for each entry, with NUL between rows: its signature, its identity and its name.
"""

from __future__ import annotations

import os

from rocmfleet.host.reading import only_root_writes, read_bytes, signature, untrusted_part

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.probe.records import RuntimeCondition

MAX_ADDITIONS = 10


def load(manifest: str) -> dict[str, tuple[str, str]] | None:
    """The signature and the identity of each entry, by name; None if there is no manifest."""
    data = read_bytes(manifest)
    if data is None:
        return None
    rows = (row.split(" ", 2) for row in os.fsdecode(data).split("\0") if row)
    return {name: (noted, identity) for noted, identity, name in rows}


def entries(tree: str) -> list[str]:
    """Everything in a tree, relative to it, each folder before what it holds. Links are not followed."""
    return [
        f"{folder}/{name}"[len(tree) + 1 :]
        for folder, folders, others in os.walk(tree)
        for name in folders + others
    ]


def is_trusted(path: str) -> bool:
    """Whether root alone can change an entry, or for a link, what it leads to."""
    return not untrusted_part(path) if os.path.islink(path) else only_root_writes(path)


def first_alteration(tree: str, recorded: dict[str, tuple[str, str]], present: set[str]) -> str:
    """An entry that is missing, has changed, or could be changed by a user; empty if there is none."""
    if not only_root_writes(tree):
        return "."
    for name, (noted, identity) in recorded.items():
        if name not in present:
            return name
        if signature(f"{tree}/{name}") != noted:  # Only files that were touched are hashed again.
            from rocmfleet.host.system import trees

            if trees.identity(f"{tree}/{name}") != identity:
                return name
    return next(
        (name for name in sorted(present.difference(recorded)) if not is_trusted(f"{tree}/{name}")), ""
    )


def survey(tree: str, manifest: str) -> RuntimeCondition:
    """Whether a tree is there, whether it is as we unpacked it, and what an administrator has added."""
    recorded = load(manifest)
    if recorded is None or not os.path.isdir(tree):
        return {"is_present": False, "altered": "", "additions": []}
    present = set(entries(tree))
    return {
        "is_present": True,
        "altered": first_alteration(tree, recorded, present),
        "additions": sorted(present.difference(recorded))[:MAX_ADDITIONS],
    }
