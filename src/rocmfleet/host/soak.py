"""Repeating the workloads for a long time, detached from the connection that started them."""

from __future__ import annotations

import fcntl
import glob
import json
import os
import subprocess
import time

from rocmfleet.host import accounts, files, jobs, program
from rocmfleet.host.reading import peek, read
from rocmfleet.host.wire import HostError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FOLDER = "/run/rocmfleet-soak"
REQUEST, ROUNDS, LOCK, DONE = (f"{FOLDER}/{name}" for name in ("request", "rounds", "lock", "done"))
# Rounds are kept in memory, and are read in one answer.
MAX_ROUNDS = 500


def held_memory() -> int:
    """GPU memory in use between jobs: it should all have come back."""
    counters = glob.glob("/sys/bus/pci/devices/*/mem_info_*[mt]_used")
    return sum(int(peek(path) or 0) for path in counters if "vis_" not in path)


def repeat() -> None:
    request = json.loads(read(REQUEST) or "")
    deadline = time.monotonic() + request["duration"]
    rounds: list[dict[str, Any]] = []
    count, troubled = 0, False
    while not count or (time.monotonic() < deadline and not troubled):
        latest = {**jobs.one_round(request), "memory": held_memory()}
        count += 1
        troubled = any(job.get("status", 0) != 0 for job in latest["jobs"].values())
        for job in latest["jobs"].values():
            job["output"] = job.get("output", "")[-4000 if troubled else -600 :]
        if len(rounds) >= MAX_ROUNDS:
            rounds = [one for index, one in enumerate(rounds) if index % 2 == 0 or one["log"]]
        rounds = [*rounds, latest][-MAX_ROUNDS:]
        files.write(ROUNDS, json.dumps({"count": count, "rounds": rounds}).encode(), 0o600)
        time.sleep(5 if any("busy" in job for job in latest["jobs"].values()) else 0.2)
    files.write(DONE, b"")


def running() -> bool:
    if not os.path.exists(LOCK):
        return False
    with open(LOCK) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def start(request: dict[str, Any]) -> dict[str, str]:
    """The same soak, begun earlier and not yet collected, is joined instead."""
    accounts.for_checks(request["user"])  # An unknown user is an error now, not a soak that dies.
    text = json.dumps(request, sort_keys=True)
    if read(REQUEST) == text and (running() or os.path.exists(DONE)):
        return {}
    if running():
        raise HostError("Another soak is running on this host.", "Wait for it to end.", "deferred")
    files.discard_tree(FOLDER)
    os.mkdir(FOLDER, 0o700)
    files.write(REQUEST, text.encode(), 0o600)
    with open(LOCK, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(
            ["setsid", "--fork", *program.install(FOLDER + "/program"), "soak.repeat"],
            stdin=lock,  # Its lock lasts as long as it does.
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            check=True,
        )
    return {}


def collect() -> dict[str, str]:
    if running():
        return {}
    if not os.path.exists(DONE):
        raise HostError(
            "The soak did not reach its end: the host restarted, or the soak was killed.",
            "Look at the kernel log of the last boot.",
        )
    return {"soak": read(ROUNDS) or ""}


def clear() -> dict[str, str]:
    files.discard_tree(FOLDER)
    return {}
