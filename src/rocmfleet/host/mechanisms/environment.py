"""Our block of /etc/environment. The environment's other readers get whole files of ours."""

from __future__ import annotations

from rocmfleet.host import paths
from rocmfleet.host.records import State
from rocmfleet.host.store import originals
from rocmfleet.host.store import state as store
from rocmfleet.host.system import blocks, owned_files


def were_edited(lines: list[str], ours: list[int], known: str) -> bool:
    """Whether somebody has given one of our lines a value that is not among the `known` lines."""
    return not {lines[index] for index in ours} <= set(known.split("\n"))


def write_block(state: State, content: str | None) -> None:
    """Make our lines in /etc/environment be `content`."""
    lines = owned_files.read_lines(paths.ENVIRONMENT)
    # Until the file is written, either the old lines or the new ones may be in it.
    known = state["variables"] + (content or "")
    ours = blocks.our_variables(lines, known)
    if were_edited(lines, ours, known):
        originals.keep(paths.ENVIRONMENT, owned_files.encoded("\n".join(lines)))
    state["variables"] = known
    store.save(state)
    owned_files.write_shared(state, paths.ENVIRONMENT, blocks.rewritten(lines, ours, content))
    state["variables"] = content or ""
