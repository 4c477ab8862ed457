"""Steps that change configuration files: whole ones of ours, and parts of other people's.

The plan has checked each of them already. They check again, since an administrator may have been at
work between the plan and the change.
"""

from __future__ import annotations

import os

from rocmfleet.host import blocks, files, originals, paths
from rocmfleet.host import state as store
from rocmfleet.host.reading import read_bytes
from rocmfleet.host.wire import HostError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.state import State


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def not_ours(path: str) -> HostError:
    return HostError(
        f"{path} exists, and rocmfleet has no record of writing it; it was left as it is.",
        "Move it away, then run again.",
        "refused",
    )


def make_folder(state: State, folder: str, mode: int = 0o755) -> None:
    """Create a folder and its parents, noting each so that it goes again once it is empty."""
    if not os.path.isdir(folder):
        make_folder(state, os.path.dirname(folder))
        files.require_trusted(folder)
        store.record(state, "made", folder)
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
            store.record(state, "made", real)
        else:
            originals.keep_first(path, present)
        files.write(real, data, keep_attributes=True)


def block(state: State, path: str, content: str | None) -> None:
    """Make our lines in /etc/environment be `content`."""
    lines, written = read_lines(path), state["variables"]
    ours = blocks.our_variables(lines, written + (content or ""))
    if any(lines[index] not in (written + (content or "")).split("\n") for index in ours):
        originals.keep(path, encoded("\n".join(lines)))
    # Until the file is written, either set of lines may be in it.
    state["variables"] = written + (content or "")
    store.save(state)
    write_shared(state, path, blocks.rewritten(lines, ours, content))
    state["variables"] = content or ""


def retirement_mark(path: str) -> str:
    """In a script the line stays a command that does nothing, as an `if` may not be empty."""
    is_script = path != paths.ENVIRONMENT and not path.endswith(".conf")
    return ": " + paths.RETIRED if is_script else paths.RETIRED


def retire(state: State, path: str, lines: list[str], numbers: list[int] | None = None) -> None:
    """Comment out these lines of a foreign file, and bring back any others.

    With `numbers`, a line is commented out only at those places: its text may stand elsewhere too.
    """
    present, mark = read_lines(path), retirement_mark(path)
    store.record(state, "watched", path)
    ours = blocks.our_variables(present, state["variables"]) if path == paths.ENVIRONMENT else []
    edited = []
    for index, line in enumerate(present):
        bare = line[len(mark) :] if line.startswith(mark) else line
        placed = index not in ours and (numbers is None or index + 1 in numbers or bare != line)
        named = encoded(bare).decode(errors="replace") in lines
        edited.append(mark + bare if placed and named else bare)
    write_shared(state, path, "\n".join(edited))
