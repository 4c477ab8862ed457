"""The installation checks of `verify` that one probe cannot make. The control machine judges them."""

from __future__ import annotations

import json
import os
import pwd
import sys

from rocmfleet.host import accounts, jobs, logins, occupancy, paths
from rocmfleet.host.access import devices
from rocmfleet.host.processes import run_as
from rocmfleet.host.wire import SEARCH_PATH, HostError, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# It takes its source on standard input, and leaves nothing behind.
COMPILE_AND_RUN = """\
folder=$(mktemp -d) && trap 'rm -rf "$folder"' EXIT && cd "$folder" || exit
cat > check.hip && TMPDIR=$folder "$@" check.hip -o check && echo compiled && ./check
"""


def denied_devices(name: str) -> list[str] | None:
    """Asked of the kernel as that user, since a udev rule or an ACL serves as well as a group."""
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        return None
    return accounts.denied(user, devices(), os.R_OK | os.W_OK)


def find_tool(name: str, env: dict[str, str]) -> str:
    folders = [*env.get("PATH", SEARCH_PATH).split(":"), "/opt/rocm/bin", "/opt/rocm/core/bin"]
    return next((path for path in (f"{one}/{name}" for one in folders) if os.path.isfile(path)), "")


def runtime_facts(user: pwd.struct_passwd, env: dict[str, str], source: str) -> dict[str, Any]:
    """Which files a new process maps when it asks for each of the runtime's libraries by name."""
    shipped = [os.path.basename(path) for path in resolve("runtime.libraries")(paths.RUNTIME)]
    sonames = [name for name in shipped if name.partition(".so.")[2].isdigit()] or shipped
    rocminfo = find_tool("rocminfo", env)
    return {
        "altered": resolve("runtime.altered")(),
        "prefix": os.path.realpath(paths.RUNTIME),
        "names": sonames,
        "loaded": run_as(user, env, [sys.executable, "-IS", "-", *sonames], 60, source),
        "rocminfo": run_as(user, env, ["ldd", rocminfo], 60)["output"] if rocminfo else "",
    }


def import_torch(environment: str, source: str) -> dict[str, Any]:
    """Which runtime the PyTorch of an environment maps. Trouble with the environment is its outcome too."""
    python = environment + "/bin/python"
    try:
        user, _ = accounts.for_checks("", python)
    except HostError as error:
        return {"status": 127, "output": error.message}
    with logins.check_environment(user, named=False) as (env, _):
        return run_as(user, env, [python, "-B", "-", "torch"], 300, source)


def run_tools(user: pwd.struct_passwd, env: dict[str, str], wanted: dict[str, Any]) -> dict[str, Any]:
    """The outcomes of rocminfo and of the HIP program, where their tools are installed."""
    facts = {}
    rocminfo, hipcc = find_tool("rocminfo", env), find_tool("hipcc", env)
    if rocminfo:
        facts["rocminfo"] = run_as(user, env, [rocminfo], wanted["seconds"])
    if hipcc:
        targets = ["--offload-arch=" + target for target in wanted["targets"]]
        command = ["/bin/sh", "-c", COMPILE_AND_RUN, "sh", hipcc, *targets]
        facts["hip"] = run_as(user, env, command, wanted["seconds"], wanted["hip"])
    return facts


def describe(request: str) -> str:
    wanted = json.loads(request)
    user, objection = accounts.for_checks(wanted["user"])
    # The administrator's own variables are compared, and never given to another user's process.
    ssh = occupancy.ssh_environment()
    with logins.check_environment(user, named=user.pw_name != "nobody") as (env, logged_in):
        facts: dict[str, Any] = {
            "user": user.pw_name,
            "passed_over": objection,
            "login": {name: env.get(name) for name in wanted["names"]} if logged_in else None,
            "ssh": {name: ssh.get(name) for name in wanted["names"]} if ssh else None,
            "devices": devices(),
            "denied": {name: denied_devices(name) for name in {*wanted["users"], user.pw_name}},
        }
        if wanted["maps"] and os.path.isdir(paths.RUNTIME):
            facts["runtime"] = runtime_facts(user, env, wanted["maps"])
            facts["pythons"] = {path: import_torch(path, wanted["maps"]) for path in wanted["pythons"]}
        facts.update(run_tools(user, env, wanted))
    facts["log"] = jobs.kernel_log()
    return json.dumps(facts)
