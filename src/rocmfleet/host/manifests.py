"""Comparing an unpacked tree with its manifest, quickly enough for the probe.

A manifest has a row for each entry, with NUL between rows: its signature, its identity and its name.
"""

from __future__ import annotations

import os

from rocmfleet.host.reading import read_bytes, signature, untrusted_part
from rocmfleet.host.wire import only_root_writes, resolve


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


def survey(tree: str, manifest: str) -> tuple[str, list[str]]:
    """`absent`, `intact` or `altered <entry>`, and the entries that an administrator has added.

    Only files that were touched are hashed again.
    """
    recorded = load(manifest)
    if recorded is None or not os.path.isdir(tree):
        return "absent", []
    present = set(entries(tree))
    added = sorted(present.difference(recorded))
    if not only_root_writes(tree):
        return "altered .", added
    for name, (noted, identity) in recorded.items():
        path = f"{tree}/{name}"
        if name not in present or (signature(path) != noted and resolve("trees.identity")(path) != identity):
            return "altered " + name, added
    for name in added:
        if not is_trusted(f"{tree}/{name}"):
            return "altered " + name, added
    return "intact", added
