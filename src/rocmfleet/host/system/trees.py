"""Folders that we unpack: a runtime, or a driver's source. A manifest records each entry that is ours.

People put files of their own beside ours, so a tree is mended and deleted entry by entry.
"""

from __future__ import annotations

import contextlib
import os
from typing import Callable

from rocmfleet.host.probe.manifests import entries, is_trusted, load
from rocmfleet.host.reading import signature
from rocmfleet.host.store import originals
from rocmfleet.host.system import files
from rocmfleet.host.system.files import is_folder
from rocmfleet.host.system.owned_files import not_ours

FOLDER_MODE = 0o755


def identity(path: str) -> str:
    """An entry's mode, owner and content, with colons between."""
    info = os.lstat(path)
    content = "-"
    if os.path.islink(path):
        content = os.fsencode(os.readlink(path)).hex()
    elif os.path.isfile(path):
        with open(path, "rb") as file:
            content = files.digest(file)
    return f"{info.st_mode:o}:{info.st_uid}:{content}"


def content_of(entry_identity: str) -> str:
    return entry_identity.rpartition(":")[2]


def write_manifest(manifest: str, tree: str, identities: dict[str, str]) -> None:
    rows = [f"{signature(f'{tree}/{name}')} {known} {name}" for name, known in identities.items()]
    os.makedirs(os.path.dirname(manifest), 0o700, exist_ok=True)
    files.write(manifest, os.fsencode("\0".join(rows)), 0o600)


def claim_folder(path: str) -> None:
    os.makedirs(path, exist_ok=True)
    os.chown(path, 0, 0)
    os.chmod(path, FOLDER_MODE)


def mend(staged: str, tree: str, identities: dict[str, str]) -> None:
    """Move each staged entry into an existing tree, outer folders first, keeping what it displaces."""
    claim_folder(tree)
    for name, wanted in identities.items():
        source, target = f"{staged}/{name}", f"{tree}/{name}"
        if is_folder(source):
            if os.path.lexists(target) and not is_folder(target):
                originals.keep_entry(target)
                files.discard(target)
            claim_folder(target)
            continue
        if os.path.lexists(target) and content_of(identity(target)) != content_of(wanted):
            originals.keep_entry(target)
        files.commit(source, target)
    for name in entries(tree):
        # Every process may load from here, root's included.
        path = f"{tree}/{name}"
        if name not in identities and os.path.lexists(path) and not is_trusted(path):
            originals.keep_entry(path)
            files.discard(path)


def place(staged: str, tree: str, manifest: str) -> None:
    """Give `tree` all that is in `staged`. An entry of the same name that is not ours is a refusal."""
    identities = {name: identity(f"{staged}/{name}") for name in entries(staged)}
    for name in identities:
        if not os.path.islink(f"{staged}/{name}"):
            files.sync(f"{staged}/{name}")
    if not os.path.lexists(tree):
        write_manifest(manifest, staged, identities)
        files.commit(staged, tree)
        return
    if not is_folder(tree):
        raise not_ours(tree)
    recorded = load(manifest) or {}
    for name in set(identities).intersection(entries(tree)).difference(recorded):
        if content_of(identity(f"{tree}/{name}")) != content_of(identities[name]):
            raise not_ours(f"{tree}/{name}")
    write_manifest(manifest, staged, identities)
    mend(staged, tree, identities)
    write_manifest(manifest, tree, identities)


def altered(tree: str, manifest: str) -> list[str]:
    """The recorded entries that are missing or differ, found by hashing every one."""
    return [
        name
        for name, (_, known) in (load(manifest) or {}).items()
        if not os.path.lexists(f"{tree}/{name}") or identity(f"{tree}/{name}") != known
    ]


def delete_entries(tree: str, names: list[str], is_unchanged: Callable[[str], bool]) -> None:
    """Delete the named entries that are as we left them, and the folders which that leaves empty."""
    for name in reversed(names):
        path = f"{tree}/{name}"
        if is_folder(path):
            with contextlib.suppress(OSError):
                os.rmdir(path)
        elif is_unchanged(name):
            os.unlink(path)
    with contextlib.suppress(OSError):
        os.rmdir(tree)


def remove(tree: str, manifest: str) -> None:
    """Delete the entries that still hold what we unpacked, and then the manifest."""
    recorded = load(manifest) or {}

    def is_unchanged(name: str) -> bool:
        path, (noted, known) = f"{tree}/{name}", recorded[name]
        return signature(path) == noted or content_of(identity(path)) == content_of(known)

    if is_folder(tree):
        delete_entries(tree, [name for name in entries(tree) if name in recorded], is_unchanged)
    files.discard(manifest)


def remove_unlisted(tree: str, last_written: str) -> None:
    """Delete a tree that format 1 unpacked with no manifest. What changed after our last write stays."""
    if is_folder(tree) and os.path.exists(last_written):
        finished = os.stat(last_written).st_ctime_ns
        delete_entries(tree, entries(tree), lambda name: os.lstat(f"{tree}/{name}").st_ctime_ns <= finished)
