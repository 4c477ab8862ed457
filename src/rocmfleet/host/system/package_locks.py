"""Whether a package manager is at work on the host. Looking takes no lock, and so disturbs none."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import time

from rocmfleet.host.errors import DeferredError
from rocmfleet.host.reading import peek
from rocmfleet.host.system import ancestry, people
from rocmfleet.host.system.commands import limits
from rocmfleet.host.wire import progress

PATIENCE_SECONDS = 300
LOCKED_FILES = (
    *("/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock", "/var/lib/apt/lists/lock"),
    *("/var/lib/rpm/.rpm.lock", "/usr/lib/sysimage/rpm/.rpm.lock", "/run/dnf/rpmtransaction.lock"),
)
DNF_PID_FILE = "/var/lib/dnf/rpmdb_lock.pid"
# struct flock: the type, whence, the start, the length and the process.
FLOCK = struct.Struct("hhqqi4x")


def writer_of(path: str) -> str:
    """The process that has a file locked for writing. A lock for reading is anybody's to take."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        asked = FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0)
        kind, *_, pid = FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, asked))
        if kind != fcntl.F_UNLCK:
            return people.label(str(pid)) if pid > 0 else "a package manager"
    return ""


def holder() -> str:
    """The process that is changing packages or their lists; empty if none is."""
    for path in LOCKED_FILES:
        if writer := writer_of(path):
            return writer
    pid = peek(DNF_PID_FILE)
    return people.label(pid) if pid.isdigit() and not ancestry.status(pid).has_ended else ""


def patience() -> int:
    return min(PATIENCE_SECONDS, limits["slow"])


def at_work(process: str) -> DeferredError:
    return DeferredError(f"{process} is at work on the packages.", "Run again when it has finished.")


def wait() -> None:
    """Wait for a package manager that has started since the plan was made."""
    deadline = time.monotonic() + patience()
    while process := holder():
        if time.monotonic() > deadline:
            raise at_work(process)
        progress(f"waiting for {process}")
        time.sleep(0.2)
