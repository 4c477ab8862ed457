"""Repeating the workloads for a long time, detached from the connection that started them."""

from __future__ import annotations

import fcntl
import glob
import json
import os
import subprocess
import time

from rocmfleet.host.checks import accounts, jobs, kernel_log
from rocmfleet.host.checks.records import RoundRequest, Soak, SoakRound
from rocmfleet.host.errors import DeferredError, HostError
from rocmfleet.host.reading import peek, read
from rocmfleet.host.system import files, program

FOLDER = "/run/rocmfleet-soak"
REQUEST, ROUNDS, LOCK, DONE = (f"{FOLDER}/{name}" for name in ("request", "rounds", "lock", "done"))
# Rounds are kept in memory, and are read in one answer.
MAX_ROUNDS = 500


def held_memory() -> int:
    """GPU memory in use between jobs: it should all have come back."""
    counters = glob.glob("/sys/bus/pci/devices/*/mem_info_*[mt]_used")
    return sum(int(peek(path) or 0) for path in counters if "vis_" not in path)


def watched_round(request: RoundRequest) -> SoakRound:
    before = kernel_log.lines()
    ran = jobs.run_round(request)
    logged = kernel_log.added(before, kernel_log.lines())
    return {"jobs": ran["jobs"], "busy": ran["busy"], "log": logged, "memory": held_memory()}


def repeat() -> None:
    """What the detached program runs: rounds until the time is up or a job fails."""
    request, seconds = json.loads(read(REQUEST) or "")
    deadline = time.monotonic() + seconds
    soak: Soak = {"count": 0, "rounds": []}
    troubled = False
    while not soak["count"] or (time.monotonic() < deadline and not troubled):
        latest = watched_round(request)
        troubled = any(job["status"] != 0 for job in latest["jobs"].values())
        for job in latest["jobs"].values():
            job["output"] = job["output"][-4000 if troubled else -600 :]
        rounds = soak["rounds"]
        if len(rounds) >= MAX_ROUNDS:
            rounds = [earlier for index, earlier in enumerate(rounds) if index % 2 == 0 or earlier["log"]]
        soak = {"count": soak["count"] + 1, "rounds": [*rounds, latest][-MAX_ROUNDS:]}
        files.write(ROUNDS, json.dumps(soak).encode(), 0o600)
        time.sleep(5 if latest["busy"] else 0.2)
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


def start(request: RoundRequest, seconds: float) -> None:
    """Start a soak. The same one, begun earlier and not yet collected, is joined instead."""
    accounts.for_checks(request["user"])  # An unknown user is an error now, not a soak that dies.
    text = json.dumps([request, seconds], sort_keys=True)
    if read(REQUEST) == text and (running() or os.path.exists(DONE)):
        return
    if running():
        raise DeferredError("Another soak is running on this host.", "Wait for it to end.")
    files.discard_tree(FOLDER)
    os.mkdir(FOLDER, 0o700)
    files.write(REQUEST, text.encode(), 0o600)
    with open(LOCK, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(
            ["setsid", "--fork", *program.install(FOLDER + "/program", repeat)],
            stdin=lock,  # Its lock lasts as long as it does.
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            check=True,
        )


def collect() -> Soak | None:
    """The soak's result; None while it is running."""
    if running():
        return None
    if not os.path.exists(DONE):
        raise HostError(
            "The soak did not reach its end: the host restarted, or the soak was killed.",
            "Look at the kernel log of the last boot.",
        )
    soak: Soak = json.loads(read(ROUNDS) or "")
    return soak


def clear() -> None:
    files.discard_tree(FOLDER)
