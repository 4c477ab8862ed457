"""Running a round of workloads. GPU faults abort or hang, so each has its own process."""

from __future__ import annotations

import glob

from rocmfleet.host.checks import accounts, logins
from rocmfleet.host.checks.processes import run_as
from rocmfleet.host.checks.records import Round, RoundRequest
from rocmfleet.host.reading import peek
from rocmfleet.host.system import occupancy
from rocmfleet.host.system.commands import attempt
from rocmfleet.host.wire import progress

LOG_WORDS = ("amdgpu", "kfd", "amdkcl", "[drm")


def kernel_log() -> list[str] | None:
    status, output, _ = attempt("dmesg")
    lines = [line for line in output.splitlines() if any(word in line for word in LOG_WORDS)]
    return None if status else lines[-20_000:]


def logged_since(before: list[str] | None) -> list[str] | None:
    after = kernel_log()
    if before is None or after is None:
        return None
    # The log is a ring: its start may have gone, and a line without a time stamp may repeat.
    if after[: len(before)] == before:
        return after[len(before) :]
    known = set(before)
    return [line for line in after if line not in known]


def held_memory() -> int:
    """GPU memory in use between jobs: it should all have come back."""
    counters = glob.glob("/sys/bus/pci/devices/*/mem_info_*[mt]_used")
    return sum(int(peek(path) or 0) for path in counters if "vis_" not in path)


def run_round(request: RoundRequest) -> Round:
    """Run each job in turn, unless somebody is using the GPU at that moment."""
    user, _ = accounts.for_checks(request["user"], request["python"])
    is_named = user.pw_name == request["user"] and user.pw_name != "nobody"
    before, results, busy = kernel_log(), {}, {}
    with logins.check_environment(user, named=is_named) as (env, _):
        for job in request["jobs"]:
            progress(job["name"])
            holders = occupancy.gpu_users()
            if holders:
                busy[job["name"]] = holders
            else:
                results[job["name"]] = run_as(user, env, job["command"], request["seconds"], job["source"])
    return {"jobs": results, "busy": busy, "log": logged_since(before), "memory": held_memory()}
