"""Steps that change configuration files: whole ones of ours, and parts of other people's."""

from __future__ import annotations

import os

from rocmfleet.host import files, paths
from rocmfleet.host import state as store
from rocmfleet.host.probe import read_bytes
from rocmfleet.host.wire import HostError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.state import State

ADDED_NEWLINE = b" (the line above had no newline)"


def make_folder(state: State, folder: str) -> None:
    if not os.path.isdir(folder):
        make_folder(state, os.path.dirname(folder))
        files.require_trusted(folder)
        store.record(state, "made", folder)
        os.mkdir(folder, 0o755)


def write(state: State, path: str, content: str | None) -> None:
    if content is None:
        files.discard(path)
    else:
        make_folder(state, os.path.dirname(path))
        files.write(path, content.encode())


def without_block(data: bytes, path: str) -> bytes:
    begin, end = paths.BEGIN.encode(), paths.END.encode()
    while True:
        start = (b"\n" + data).find(b"\n" + begin)
        if start < 0:
            return data
        stop = data.find(b"\n" + end, start)
        if stop < 0:
            raise HostError(
                f"{path} has `{paths.BEGIN}` without `{paths.END}`.",
                "Put the closing line back after the last line of ours.",
                "refused",
            )
        before, after = data[:start], data[stop + 1 :].partition(b"\n")[2]
        if not after and data[start:].partition(b"\n")[0].endswith(ADDED_NEWLINE):
            before = before[:-1]
        data = before + after


def keep_original(path: str, data: bytes) -> None:
    original = f"{paths.ORIGINALS}/{path.strip('/').replace('/', '%')}"
    if not os.path.exists(original):
        os.makedirs(paths.ORIGINALS, 0o700, exist_ok=True)
        files.write(original, data, 0o600)


def block(state: State, path: str, content: str | None) -> None:
    """Keep `content` between our markers at the end of a shared file, where it wins."""
    path = os.path.realpath(path)
    found = read_bytes(path)
    data = without_block(found or b"", path)
    if content is not None:
        if found is None:
            store.record(state, "made", path)
        else:
            keep_original(path, found)
        begin = paths.BEGIN.encode()
        if data and not data.endswith(b"\n"):
            begin = b"\n" + begin + ADDED_NEWLINE
        data += begin + f"\n{content}{paths.END}\n".encode()
    if not data and (found is None or path in state["made"]):
        files.discard(path)
    elif data != found:
        files.write(path, data, keep_attributes=True)


def retirement_mark(path: str) -> str:
    """In a script the line stays a command that does nothing, as an `if` may not be empty."""
    is_script = path != paths.ENVIRONMENT and not path.endswith(".conf")
    return ": " + paths.RETIRED if is_script else paths.RETIRED


def retire(state: State, path: str, lines: list[str]) -> None:
    """Comment out exactly these lines of a foreign file, and bring back any others."""
    real, mark = os.path.realpath(path), retirement_mark(path).encode()
    found = read_bytes(real)
    if found is None:
        return
    if path.endswith(".conf"):
        store.record(state, "watched", path)
    keep_original(path, found)
    edited, ours = [], False
    for line in found.split(b"\n"):
        ours = ours or line.startswith(paths.BEGIN.encode())
        bare = line[len(mark) :] if line.startswith(mark) else line
        edited.append(mark + bare if not ours and bare.decode(errors="replace") in lines else bare)
        ours = ours and not line.startswith(paths.END.encode())
    files.write(real, b"\n".join(edited), keep_attributes=True)
