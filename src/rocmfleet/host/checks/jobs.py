"""Running a round of workloads. GPU faults abort or hang, so each has its own process."""

from __future__ import annotations

import glob

from rocmfleet.host.checks import accounts, kernel_log, logins
from rocmfleet.host.checks.processes import run_as
from rocmfleet.host.checks.records import Round, RoundRequest
from rocmfleet.host.reading import peek
from rocmfleet.host.system import occupancy
from rocmfleet.host.wire import progress


def held_memory() -> int:
    """GPU memory in use between jobs: it should all have come back."""
    counters = glob.glob("/sys/bus/pci/devices/*/mem_info_*[mt]_used")
    return sum(int(peek(path) or 0) for path in counters if "vis_" not in path)


def run_round(request: RoundRequest) -> Round:
    """Run each job in turn, unless somebody is using the GPU at that moment."""
    user, _ = accounts.for_checks(request["user"], request["python"])
    is_named = user.pw_name == request["user"] and user.pw_name != "nobody"
    before, results, busy = kernel_log.lines(), {}, {}
    with logins.check_environment(user, named=is_named, ignoring=request["ignoring"]) as login:
        # Without a login's variables, a job would show nothing of the profile.
        for job in request["jobs"] if login.system or login.own or not request["has_variables"] else ():
            progress(job["name"])
            holders = occupancy.gpu_users()
            if holders:
                busy[job["name"]] = holders
            else:
                results[job["name"]] = run_as(
                    user, login.for_checks, job["command"], request["seconds"], job["source"]
                )
    logged = kernel_log.added(before, kernel_log.lines())
    return {"jobs": results, "busy": busy, "log": logged, "memory": held_memory()}
