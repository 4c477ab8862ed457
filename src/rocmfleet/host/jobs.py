"""Running checks as an ordinary user. GPU faults abort or hang, so each has its own process."""

from __future__ import annotations

import contextlib
import ctypes
import grp
import json
import os
import pwd
import resource
import signal
import subprocess
import time

from rocmfleet.host import occupancy
from rocmfleet.host.commands import attempt
from rocmfleet.host.wire import HostError, beat, progress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any

PR_SET_CHILD_SUBREAPER = 36
LOGIN_SECONDS = 30
KEPT_OUTPUT = 256 << 10
LOG_WORDS = ("amdgpu", "kfd", "amdkcl", "[drm")


def owner_of(program: str) -> int:
    """The first user but root who could replace it or a folder above it; 0 if there is none."""
    for start in (program, os.path.realpath(program)):
        path = start
        while len(path) > 1:
            if os.path.lexists(path) and os.lstat(path).st_uid:
                return os.lstat(path).st_uid
            path = os.path.dirname(path)
    return 0


def account(name: str, program: str) -> pwd.struct_passwd:
    """The named user, or else the program's owner: whoever logged in can use sudo, and so comes last."""
    uid = owner_of(program) or occupancy.login_uid()
    try:
        return pwd.getpwnam(name) if name else pwd.getpwuid(uid) if uid else pwd.getpwnam("nobody")
    except KeyError:
        raise HostError(f"There is no user {name or uid} to run {program}.", "Set `checks.user`.") from None


def become(user: pwd.struct_passwd) -> None:
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    if user.pw_name == "nobody":
        groups += [group.gr_gid for group in grp.getgrall() if group.gr_name in ("render", "video")]
    os.setgroups(groups)
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def login_environment(user: pwd.struct_passwd) -> dict[str, str]:
    """Through PAM and the user's own shell, as at a console."""
    shell = ("--shell", "/bin/sh") if user.pw_shell.endswith(("nologin", "false")) else ()
    command = ["su", "--login", *shell, user.pw_name, "-c", "printf '\\0'; env -0"]
    output = run_as(pwd.getpwuid(0), dict(os.environ), command, LOGIN_SECONDS)["output"]
    return dict(entry.partition("=")[::2] for entry in output.split("\0")[1:] if entry)


def kernel_log() -> list[str] | None:
    status, output, _ = attempt("dmesg")
    lines = [line for line in output.splitlines() if any(word in line for word in LOG_WORDS)]
    return None if status else lines[-20_000:]


def stop_descendants() -> bool:
    """Orphans are handed to this process, so those that left the job's session are found too."""
    deadline, ours = time.monotonic() + 5, str(os.getpid())
    while time.monotonic() < deadline:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return True
        for pid in occupancy.processes():
            if occupancy.status(pid)[1] == ours:
                os.kill(int(pid), signal.SIGKILL)
        time.sleep(0.01)
    return False


def memory_file(text: str = "") -> IO[bytes]:
    file = open(os.memfd_create("rocmfleet"), "w+b")  # noqa: SIM115 (the caller closes it)
    file.write(text.encode())
    file.seek(0)
    return file


def ending(file: IO[bytes]) -> str:
    file.seek(max(0, os.fstat(file.fileno()).st_size - KEPT_OUTPUT))
    return file.read().decode(errors="replace")


def run_as(
    user: pwd.struct_passwd, env: dict[str, str], command: list[str], seconds: float, source: str = ""
) -> dict[str, Any]:
    """`status` is negative for a signal, and None if the deadline passed."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    started, status = time.monotonic(), None

    def enter() -> None:
        become(user)
        with contextlib.suppress(OSError):
            os.chdir(user.pw_dir)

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
            return {"status": 127, "output": f"{command[0]}: {error.strerror}", "stuck": False}
        while status is None and time.monotonic() - started < seconds:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(0.25)
            beat()
            if os.fstat(output.fileno()).st_size > 64 * KEPT_OUTPUT:
                output.truncate(0)  # A job that floods its output must not fill the memory.
                output.seek(0)
        took, stopped = time.monotonic() - started, stop_descendants()
        return {"status": status, "output": ending(output), "seconds": took, "stuck": not stopped}


def one_round(request: dict[str, Any]) -> dict[str, Any]:
    user = account(request["user"], request["python"])
    env = login_environment(user)
    before, results = kernel_log(), {}
    for job in request["jobs"]:
        progress(job["name"])
        busy = occupancy.kfd_users("")
        results[job["name"]] = (
            {"busy": busy} if busy else run_as(user, env, job["command"], request["seconds"], job["source"])
        )
    after = kernel_log()
    if before is None or after is None:
        return {"jobs": results, "log": None}
    # The log is a ring: its start may have gone, and a line without a time stamp may repeat.
    known = set(before)
    grown = after[: len(before)] == before
    return {"jobs": results, "log": after[len(before) :] if grown else [x for x in after if x not in known]}


def run_round(request: dict[str, Any]) -> dict[str, str]:
    return {"round": json.dumps(one_round(request))}
