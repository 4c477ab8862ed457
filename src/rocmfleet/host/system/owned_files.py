"""Writing configuration files: whole ones of ours, and those that we share with other people.

The plan has checked each write already. It is checked again, since an administrator may have been at
work between the plan and the change.
"""

from __future__ import annotations

import os

from rocmfleet.host.errors import HostError, RefusedError
from rocmfleet.host.reading import read_bytes
from rocmfleet.host.records import State
from rocmfleet.host.store import originals
from rocmfleet.host.store import state as store
from rocmfleet.host.system import files


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def not_ours(path: str) -> HostError:
    return RefusedError(
        f"{path} exists, and rocmfleet has no record of writing it; it was left as it is.",
        "Move it away, then run again.",
    )


def make_folder(state: State, folder: str, mode: int = 0o755) -> None:
    """Create a folder and its parents, noting each so that it goes again once it is empty."""
    if not os.path.isdir(folder):
        make_folder(state, os.path.dirname(folder))
        files.require_trusted(folder)
        store.record(state, state["made"], folder)
        os.mkdir(folder, mode)


def write(state: State, path: str, content: str | None, edited: bool = False) -> None:
    """Make a file of ours hold `content`, or with None delete it. One that is not ours is left alone.

    If somebody has edited it, a copy is kept first. `edited` puts such a version back, in an undo.
    """
    wanted = None if content is None else content.encode()
    if os.path.lexists(path):
        present = None if os.path.islink(path) else read_bytes(path)
        if present is None or (path not in state["files"] and present != wanted):
            if wanted is not None:
                raise not_ours(path)
            state["files"].pop(path, None)
            return
        if present not in (wanted, (state["files"].get(path) or "").encode()):
            originals.keep(path, present)
    if wanted is None:
        files.discard(path)
        state["files"].pop(path, None)
        return
    make_folder(state, os.path.dirname(path))
    if path not in state["files"]:
        state["files"][path] = content
        store.save(state)
    files.write(path, wanted)
    state["files"][path] = "" if edited else content


def read_lines(path: str) -> list[str]:
    """The lines of a shared file, such that `write_shared` puts back the very same bytes."""
    files.require_trusted(os.path.dirname(path))
    files.require_trusted(os.path.dirname(os.path.realpath(path)))
    return (read_bytes(path) or b"").decode(errors="surrogateescape").split("\n")


def write_shared(state: State, path: str, text: str) -> None:
    """Replace a file that is not ours, keeping its owner and mode. One that we made goes when it is empty."""
    real = os.path.realpath(path)
    present, data = read_bytes(real), encoded(text)
    if not data and (present is None or real in state["made"]):
        files.discard(real)
    elif data != present:
        if present is None:
            store.record(state, state["made"], real)
        else:
            originals.keep_first(path, present)
        files.write(real, data, keep_attributes=True)
