"""Running a round of workloads. GPU faults abort or hang, so each has its own process."""

from __future__ import annotations

import json

from rocmfleet.host import accounts, logins, occupancy
from rocmfleet.host.commands import attempt
from rocmfleet.host.processes import run_as
from rocmfleet.host.wire import progress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOG_WORDS = ("amdgpu", "kfd", "amdkcl", "[drm")


def kernel_log() -> list[str] | None:
    status, output, _ = attempt("dmesg")
    lines = [line for line in output.splitlines() if any(word in line for word in LOG_WORDS)]
    return None if status else lines[-20_000:]


def one_round(request: dict[str, Any]) -> dict[str, Any]:
    """Each job's outcome, and the lines that the kernel logged meanwhile."""
    user, _ = accounts.for_checks(request["user"], request["python"])
    before, results = kernel_log(), {}
    with logins.check_environment(user, named=user.pw_name == request["user"] != "nobody") as (env, _):
        for job in request["jobs"]:
            progress(job["name"])
            busy = occupancy.kfd_users("")
            if busy:
                results[job["name"]] = {"busy": busy}
            else:
                results[job["name"]] = run_as(user, env, job["command"], request["seconds"], job["source"])
    after = kernel_log()
    if before is None or after is None:
        return {"jobs": results, "log": None}
    # The log is a ring: its start may have gone, and a line without a time stamp may repeat.
    known = set(before)
    grown = after[: len(before)] == before
    return {"jobs": results, "log": after[len(before) :] if grown else [x for x in after if x not in known]}


def run_round(request: dict[str, Any]) -> dict[str, str]:
    return {"round": json.dumps(one_round(request))}
