"""What a host remembers: one JSON file, replaced atomically under a lock that cannot stick."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time

from rocmfleet.host import files, migration, paths
from rocmfleet.host.reading import read
from rocmfleet.host.wire import HostError, peer, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterator

    State = Dict[str, Any]

FORMAT = 2
# Format 2 added these. One that is missing is blank, so a later key needs no new format.
ADDED_KEYS = ("files", "variables", "drivers", "residual", "scratch")
LISTS_OF_TEXT = (
    "unfinished",
    "owed",
    "made",
    "joined",
    "wheels",
    "watched",
    "drivers",
    "scratch",
    "residual",
)
REQUIRED_KEYS = {
    "rocm_link": {"link", "target", "automatic"},
    "fallback": {"generation", "why"},
    "trial": {"good", "undo"},
}
LOCK_SECONDS = 20
KEPT_HISTORY = 200


def empty() -> State:
    return {
        "format": FORMAT,
        "serial": 0,  # Counts changes, so that a plan made before one can be refused.
        "current": 0,  # Generation 0 is the host as it was found.
        "latest": 0,
        "generations": {},  # number -> {parent, key, desired, profile}
        "rejected": {},  # key of a generation that was rolled back -> why
        "history": [],
        "rollout": {},  # {key, proven} or {profile, faults, back_to}: how far a roll-out came with this host
        "unfinished": [],  # targets of a change that began and has not ended
        "owed": [],  # follow-ups, such as ldconfig, that a write has made necessary
        "files": {},  # path of each whole file of ours -> what we wrote; None if format 1 did
        "variables": "",  # the lines that we wrote to /etc/environment
        "drivers": [],  # names of the patched sources that we unpacked
        "scratch": [],  # patterns of the scratch folders that a killed run may have left
        "made": [],  # folders and shared files that did not exist before
        "joined": [],  # user:group:uid:gid; format 1 has no ids
        "granted": [],  # group ids with an ACL on the devices
        "wheels": [],
        "packages": {},  # what we installed -> whether by name, not as a dependency
        "residual": [],  # those of them whose configuration files were there before us
        "rocm_link": {},  # {link, target, automatic} as found, and {ours}: where we have pointed it
        "kernel_args": {},  # argument that grubby added -> those of its name that it replaced
        "watched": [],  # foreign files in which we have retired lines
        "images": {},  # kernel -> what its initramfs held, valid while its signature is
        "boot": {},  # {id, dropped, reasons}: boot settings changed during that boot
        "trial": {},
        "fallback": {},  # {generation, why}: the last trial failed
    }


def require_shape(state: State) -> None:
    """Raise TypeError or KeyError for a part that is not as this program writes it."""
    for key in LISTS_OF_TEXT:
        if not all(isinstance(item, str) for item in state[key]):
            raise TypeError(key)
    for key, required in REQUIRED_KEYS.items():
        if state[key] and not required <= set(state[key]):
            raise KeyError(key)
    if not all(":" in entry for entry in state["joined"]) or not all(
        "what" in one for one in state["history"]
    ):
        raise TypeError("joined or history")


def parse(text: str | None) -> State:
    """The state with every key of today's format. `format` stays as it was stored until it is saved."""
    state = empty()
    if text is None:
        return state
    try:
        stored = json.loads(text)
        if stored["format"] > FORMAT:
            raise HostError(
                f"{paths.STATE} has format {stored['format']}; this release reads format {FORMAT}.",
                "Upgrade rocmfleet on this machine.",
                "refused",
            )
        for key, blank in state.items():
            value = stored.get(key, blank) if key in ADDED_KEYS else stored[key]
            if type(value) is not type(blank):
                raise TypeError(key)
        for generation in stored["generations"].values():
            if not {"parent", "key", "desired", "profile"} <= set(generation):
                raise KeyError("generations")
        if stored["current"] and str(stored["current"]) not in stored["generations"]:
            raise KeyError("current")
        state.update(stored)
        require_shape(state)
        if state["format"] == 1:
            migration.from_format_1(state)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise damaged(error) from None
    return state


def damaged(cause: Exception) -> HostError:
    return HostError(
        f"{paths.STATE} is damaged ({cause}); it was left as it is.",
        "Restore it from a backup, or see docs/recovery.md.",
        "refused",
    )


def save(state: State) -> None:
    if state["format"] < FORMAT and peer.sources and os.path.isdir(paths.PROGRAM):
        # An open trial's boot unit runs the release that armed it, which could not read what follows.
        resolve("program.install")(paths.PROGRAM)
    state["format"] = FORMAT
    files.write(paths.STATE, json.dumps(state).encode(), 0o600)


def record(state: State, key: str, item: object) -> None:
    """Note `item` before the change that it stands for, so that a crash cannot hide the change."""
    if item not in state[key]:
        state[key].append(item)
        save(state)


def forget(state: State, key: str, item: object) -> None:
    state[key] = [kept for kept in state[key] if kept != item]


def sweep(state: State) -> None:
    """Delete the scratch folders that a killed change left."""
    if state["scratch"]:
        from glob import glob

        for folder in (path for pattern in state["scratch"] for path in glob(pattern)):
            files.discard_tree(folder)
        state["scratch"] = []


@contextlib.contextmanager
def scratch(state: State, parent: str) -> Iterator[str]:
    """A private folder on a disk, recorded so that the next run can delete it if this one is killed."""
    files.require_trusted(parent)
    folder = files.scratch_name(parent)
    record(state, "scratch", folder)
    try:
        with files.scratch(folder):
            yield folder
    finally:
        if not os.path.lexists(folder):
            forget(state, "scratch", folder)


def log(state: State, who: str, what: str) -> None:
    when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    entry = {"when": when, "who": who, "what": what, "generation": state["current"]}
    state["history"] = [*state["history"], entry][-KEPT_HISTORY:]


@contextlib.contextmanager
def locked(seconds: float = LOCK_SECONDS) -> Iterator[State]:
    """The state, for one writer at a time. The kernel frees the lock when its holder dies."""
    files.require_trusted(paths.STATE_DIR)
    os.makedirs(paths.STATE_DIR, 0o700, exist_ok=True)
    with open(os.open(paths.LOCK, os.O_RDWR | os.O_CREAT, 0o600)) as lock:
        if not files.await_lock(fcntl.flock, lock, seconds, "another run"):
            raise HostError(
                "Another rocmfleet run is changing this host.", "Run again when it has finished.", "refused"
            )
        yield parse(read(paths.STATE))
