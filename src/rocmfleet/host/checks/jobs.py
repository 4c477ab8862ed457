"""Running a round of workloads. GPU faults abort or hang, so each has its own process."""

from __future__ import annotations

from rocmfleet.host.checks import accounts, logins
from rocmfleet.host.checks.processes import run_as
from rocmfleet.host.checks.records import Round, RoundRequest
from rocmfleet.host.system import occupancy
from rocmfleet.host.wire import progress


def run_round(request: RoundRequest) -> Round:
    """Run each job in turn, unless somebody is using the GPU at that moment."""
    user, _ = accounts.for_checks(request["user"], request["python"])
    is_named = user.pw_name == request["user"] and user.pw_name != "nobody"
    results, busy = {}, {}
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
    return {"jobs": results, "busy": busy}
