"""The host's state: one JSON file, replaced atomically under a lock that cannot stick."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import json
import os
import time
from typing import Any, Iterator, TypeVar, cast

from rocmfleet.host import paths
from rocmfleet.host.errors import RefusedError
from rocmfleet.host.reading import read
from rocmfleet.host.records import Author, Command, State
from rocmfleet.host.store import migration
from rocmfleet.host.system import files

Item = TypeVar("Item")

FORMAT = 2
# A key that is added to a format is blank where it is missing, so it needs no new format.
ADDED_KEYS = ("notes", "last_run", "proof", "log_mark", "entry_args", "way_back", "bad_kernel")
LISTS_OF_TEXT = (
    "unfinished",
    "pending_triggers",
    "made",
    "wheels",
    "watched",
    "drivers",
    "scratch",
    "residual",
)
# The keys of each part that is one record or None, and of each that is a list or a map of records.
RECORD_KEYS = {
    "last_run": {"id", "time", "before"},
    "proof": {"subject", "boot", "ignored", "ran_programs"},
    "baseline": {"profile", "group", "back_to", "faults", "passed"},
    "log_mark": {"boot", "last", "repeats", "is_pinned"},
    "rocm_link": {"link", "target", "automatic", "ours"},
    "boot": {"id", "dropped", "reasons"},
    "trial": {"loader", "good", "undo"},
    "way_back": {"loader", "kernel", "undo"},
    "bad_kernel": {"version", "good", "generation", "rejection"},
    "fallback": {"generation", "why"},
}
ITEM_KEYS = {
    "generations": {"parent", "key", "desired", "profile", "last_proven", "commit"},
    "rejected": {"cause", "message"},
    "history": {"what", "command"},
    "joined": {"user", "group", "uid", "gid"},
}
LOCK_SECONDS = 20
KEPT_HISTORY = 200


def empty() -> State:
    """The state of a host that has never been changed."""
    return {
        "format": FORMAT,
        "serial": 0,
        "current": 0,
        "latest": 0,
        "generations": {},
        "rejected": {},
        "history": [],
        "last_run": None,
        "proof": None,
        "baseline": None,
        "log_mark": None,
        "unfinished": [],
        "pending_triggers": [],
        "files": {},
        "variables": "",
        "drivers": [],
        "scratch": [],
        "made": [],
        "joined": [],
        "granted": [],
        "wheels": [],
        "packages": {},
        "residual": [],
        "rocm_link": None,
        "kernel_args": {},
        "entry_args": {},
        "watched": [],
        "images": {},
        "boot": None,
        "trial": None,
        "way_back": None,
        "bad_kernel": None,
        "fallback": None,
        "notes": {},
    }


def damaged(cause: Exception) -> RefusedError:
    return RefusedError(
        f"{paths.STATE} is damaged ({cause}); it was left as it is.",
        "Restore it from a backup, or see docs/recovery.md.",
    )


def too_new(what: str) -> RefusedError:
    return RefusedError(
        f"{paths.STATE} was written by a newer release: {what}.", "Upgrade rocmfleet on this machine."
    )


def require_shape(stored: dict[str, Any]) -> None:
    """Raise TypeError or KeyError for a part that is not as this release writes it."""
    for key, blank in empty().items():
        if key in RECORD_KEYS:
            records, required = [stored[key]] if stored[key] is not None else [], RECORD_KEYS[key]
        elif type(stored[key]) is not type(blank):
            raise TypeError(key)
        elif key in ITEM_KEYS:
            records, required = stored[key].values() if blank == {} else stored[key], ITEM_KEYS[key]
        else:
            continue
        if not all(required <= record.keys() for record in records):
            raise KeyError(key)
    for key in LISTS_OF_TEXT:
        if not all(isinstance(item, str) for item in stored[key]):
            raise TypeError(key)
    if stored["current"] and str(stored["current"]) not in stored["generations"]:
        raise KeyError("current")


def parse(text: str | None) -> State:
    """The state in today's shape. `format` stays as it was stored until the state is saved."""
    if text is None:
        return empty()
    try:
        stored = json.loads(text)
        if stored["format"] > FORMAT:
            raise too_new(f"it has format {stored['format']}, and this release reads format {FORMAT}")
        migration.migrate(stored)
        stored = {**{key: blank for key, blank in empty().items() if key in ADDED_KEYS}, **stored}
        require_shape(stored)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise damaged(error) from None
    return cast(State, stored)


def save(state: State) -> None:
    state["format"] = FORMAT
    files.write(paths.STATE, json.dumps(state).encode(), 0o600)


def record(state: State, items: list[Item], item: Item) -> None:
    """Add to one of the state's lists before the change that the item stands for, so no crash hides it."""
    if item not in items:
        items.append(item)
        save(state)


def forget(items: list[Item], item: Item) -> None:
    if item in items:
        items.remove(item)


def sweep(state: State) -> None:
    """Delete the scratch folders that a killed change left."""
    for folder in [path for pattern in state["scratch"] for path in glob.glob(pattern)]:
        files.discard_tree(folder)
    state["scratch"].clear()


@contextlib.contextmanager
def scratch(state: State, parent: str) -> Iterator[str]:
    """A private folder on a disk, recorded so that the next run can delete it if this one is killed."""
    files.require_trusted(parent)
    folder = files.scratch_name(parent)
    record(state, state["scratch"], folder)
    try:
        with files.scratch(folder):
            yield folder
    finally:
        if not os.path.lexists(folder):
            forget(state["scratch"], folder)


def log(state: State, author: Author, what: str, command: Command | None = None) -> None:
    """Add an entry to the history."""
    when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    state["history"].append(
        {**author, "when": when, "what": what, "generation": state["current"], "command": command}
    )
    del state["history"][:-KEPT_HISTORY]


@contextlib.contextmanager
def locked(seconds: float = LOCK_SECONDS) -> Iterator[State]:
    """The state, for one writer at a time. The kernel frees the lock when its holder dies."""
    files.require_trusted(paths.STATE_DIR)
    os.makedirs(paths.STATE_DIR, 0o700, exist_ok=True)
    with open(os.open(paths.LOCK, os.O_RDWR | os.O_CREAT, 0o600)) as lock:
        if not files.await_lock(fcntl.flock, lock, seconds, "another run"):
            raise RefusedError(
                "Another rocmfleet run is changing this host.", "Run again when it has finished."
            )
        yield parse(read(paths.STATE))
