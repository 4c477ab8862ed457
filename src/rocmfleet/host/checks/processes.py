"""Running a program that we do not trust: as a given user, under a deadline, leaving nothing behind."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pwd
import signal
import subprocess
import time
from typing import IO

from rocmfleet.host.checks import accounts
from rocmfleet.host.checks.records import CANNOT_START, JobResult
from rocmfleet.host.system import ancestry
from rocmfleet.host.wire import beat

PR_SET_CHILD_SUBREAPER = 36
KEPT_OUTPUT = 256 << 10
MAX_OUTPUT = 16 << 20


def not_started(why: str) -> JobResult:
    return {"status": CANNOT_START, "output": why, "seconds": 0, "stuck": False}


def stop_descendants() -> bool:
    """Orphans are handed to this process, so those that left the job's session are found too."""
    deadline, ours = time.monotonic() + 5, str(os.getpid())
    while time.monotonic() < deadline:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return True
        for pid in ancestry.processes():
            if ancestry.status(pid).parent == ours:
                os.kill(int(pid), signal.SIGKILL)
        time.sleep(0.01)
    return False


def memory_file(text: str = "") -> IO[bytes]:
    file = open(os.memfd_create("rocmfleet"), "w+b")  # noqa: SIM115 (the caller closes it)
    file.write(text.encode())
    file.seek(0)
    return file


def ending(file: IO[bytes], size: int) -> str:
    file.seek(max(0, os.fstat(file.fileno()).st_size - size))
    return file.read().decode(errors="replace")


def run_as(
    user: pwd.struct_passwd,
    env: dict[str, str],
    command: list[str],
    seconds: float,
    source: str = "",
    kept: int = KEPT_OUTPUT,
) -> JobResult:
    """Run a command in its home folder with `source` as its input, and kill all that it leaves behind.

    The answer has the last `kept` bytes of its output.
    """
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    started, status = time.monotonic(), None

    def enter() -> None:
        accounts.become(user)
        with contextlib.suppress(OSError):
            os.chdir(env.get("HOME", "/"))

    with memory_file(source) as given, memory_file() as output:
        try:
            process = subprocess.Popen(
                command,
                stdin=given,
                stdout=output,
                stderr=output,
                env=env,
                preexec_fn=enter,  # noqa: PLW1509 (no threads here, and 3.8 has no `user`)
                start_new_session=True,
            )
        except OSError as error:
            return not_started(f"{command[0]}: {error.strerror}")
        while status is None and time.monotonic() - started < seconds:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(0.25)
            beat()
            if os.fstat(output.fileno()).st_size > MAX_OUTPUT:
                output.truncate(0)  # A job that floods its output must not fill the memory.
                output.seek(0)
        took, stopped = time.monotonic() - started, stop_descendants()
        return {"status": status, "output": ending(output, kept), "seconds": took, "stuck": not stopped}
