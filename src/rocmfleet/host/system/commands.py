"""Running the system's own tools, always under a deadline."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from typing import Any, NamedTuple

from rocmfleet.host.errors import HostError
from rocmfleet.host.reading import which
from rocmfleet.host.records import Limit
from rocmfleet.host.wire import BEAT_SECONDS, beat


class Outcome(NamedTuple):
    status: int
    output: str
    errors: str


# Seconds for a query, an initramfs, a build or installation, and a trial boot. Host data can set them.
limits: dict[Limit, int] = {"quick": 120, "rebuild": 900, "slow": 3600, "trial": 180}


def kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def attempt(*command: str, limit: Limit = "quick", **options: Any) -> Outcome:
    """Run a command to its end, whatever its status. One that is not installed has status 127."""
    seconds = limits[limit]
    deadline = time.monotonic() + seconds
    program = which(command[0])
    if not program:
        return Outcome(127, "", f"{command[0]} is not installed")
    process = subprocess.Popen(
        (program, *command[1:]),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        **options,
    )
    while time.monotonic() < deadline:
        with contextlib.suppress(subprocess.TimeoutExpired):
            output, errors = process.communicate(timeout=min(BEAT_SECONDS, seconds))
            return Outcome(
                process.returncode, output.decode(errors="replace"), errors.decode(errors="replace")
            )
        beat()
    kill_group(process)
    raise HostError(
        f"{command[0]} did not finish in {seconds} s and was stopped.",
        "Run it by hand to see what it waits for; `step_timeout` in the host's data sets the limit.",
    )


def tail(text: str, lines: int = 8) -> str:
    return "\n".join(text.strip().splitlines()[-lines:])


def failure_of(program: str, outcome: Outcome) -> HostError:
    return HostError(
        f"{program} failed with status {outcome.status}:\n{tail(outcome.errors or outcome.output)}",
        "Fix that on the host, then run again.",
    )


def run(*command: str, limit: Limit = "quick", **options: Any) -> str:
    """The output of a command that has to succeed."""
    outcome = attempt(*command, limit=limit, **options)
    if outcome.status:
        raise failure_of(command[0], outcome)
    return outcome.output
