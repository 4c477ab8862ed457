"""The installation checks of `verify` that one probe cannot make. The control machine judges them."""

from __future__ import annotations

import os
import pwd
import sys

from rocmfleet.host import paths
from rocmfleet.host.checks import accounts, logins
from rocmfleet.host.checks.processes import not_started, run_as
from rocmfleet.host.checks.records import Inspection, InspectionRequest, JobResult, RuntimeInspection
from rocmfleet.host.errors import HostError
from rocmfleet.host.probe.hardware import device_nodes
from rocmfleet.host.probe.software import active_runtime
from rocmfleet.host.server import SEARCH_PATH
from rocmfleet.host.system import ancestry, trees
from rocmfleet.host.system.libraries import libraries

# It takes its source on standard input, and leaves nothing behind.
COMPILE_AND_RUN = """\
folder=$(mktemp -d) && trap 'rm -rf "$folder"' EXIT && cd "$folder" || exit
cat > check.hip && TMPDIR=$folder "$@" check.hip -o check && echo compiled && ./check
"""


def denied_devices(name: str) -> list[str] | None:
    """The devices that a user cannot open. The kernel is asked, since an ACL serves as well as a group."""
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        return None
    return accounts.denied(user, device_nodes(), os.R_OK | os.W_OK)


def find_tool(name: str, env: dict[str, str]) -> str:
    folders = [*env.get("PATH", SEARCH_PATH).split(":"), "/opt/rocm/bin", "/opt/rocm/core/bin"]
    return next((path for path in (f"{folder}/{name}" for folder in folders) if os.path.isfile(path)), "")


def import_torch(environment: str, source: str) -> JobResult:
    """Which runtime the PyTorch of an environment maps. Trouble with the environment is its outcome too."""
    python = environment + "/bin/python"
    try:
        user, _ = accounts.for_checks("", python)
    except HostError as error:
        return not_started(error.message)
    with logins.check_environment(user, named=False) as login:
        return run_as(user, login.for_checks, [python, "-B", "-", "torch"], 300, source)


def altered_files() -> list[str]:
    """Files of the active runtime that differ from the archive."""
    name = active_runtime()
    return trees.altered(f"{paths.RUNTIMES}/{name}", f"{paths.MANIFESTS}/{name}") if name else []


def inspect_runtime(
    user: pwd.struct_passwd, env: dict[str, str], request: InspectionRequest
) -> RuntimeInspection:
    """Which files a new process maps when it asks for each of the runtime's libraries by name."""
    shipped = [os.path.basename(path) for path in libraries(paths.RUNTIME)]
    sonames = [name for name in shipped if name.partition(".so.")[2].isdigit()] or shipped
    rocminfo = find_tool("rocminfo", env)
    return {
        "altered": altered_files(),
        "prefix": os.path.realpath(paths.RUNTIME),
        "names": sonames,
        "loaded": run_as(user, env, [sys.executable, "-IS", "-", *sonames], 60, request["maps"]),
        "rocminfo_links": run_as(user, env, ["ldd", rocminfo], 60)["output"] if rocminfo else "",
        "pythons": {path: import_torch(path, request["maps"]) for path in request["pythons"]},
    }


def run_rocminfo(
    user: pwd.struct_passwd, env: dict[str, str], request: InspectionRequest
) -> JobResult | None:
    rocminfo = find_tool("rocminfo", env)
    return run_as(user, env, [rocminfo], request["seconds"]) if rocminfo else None


def run_hip_program(
    user: pwd.struct_passwd, env: dict[str, str], request: InspectionRequest
) -> JobResult | None:
    hipcc = find_tool("hipcc", env)
    if not hipcc:
        return None
    targets = ["--offload-arch=" + target for target in request["targets"]]
    command = ["/bin/sh", "-c", COMPILE_AND_RUN, "sh", hipcc, *targets]
    return run_as(user, env, command, request["seconds"], request["hip"])


def values_in(env: dict[str, str] | None, names: list[str]) -> dict[str, str | None] | None:
    return {name: env.get(name) for name in names} if env else None


def inspect(request: InspectionRequest) -> Inspection:
    """Make the installation checks."""
    user, objection = accounts.for_checks(request["user"])
    # The administrator's own variables are compared, and never given to another user's process.
    # A run on this machine itself may descend from a login that is older than the change.
    ssh = ancestry.ssh_environment() if request["over_ssh"] else None
    has_runtime = request["maps"] and os.path.isdir(paths.RUNTIME)
    with logins.check_environment(
        user, named=user.pw_name != "nobody", ignoring=request["ignoring"]
    ) as login:
        env = login.for_checks
        return {
            "user": user.pw_name,
            "passed_over": objection,
            "login": values_in(login.own, request["names"]),
            "system_login": values_in(login.system, request["names"]),
            "ssh": values_in(ssh, request["names"]),
            "devices": device_nodes(),
            "denied": {name: denied_devices(name) for name in {*request["users"], user.pw_name}},
            "runtime": inspect_runtime(user, env, request) if has_runtime else None,
            "rocminfo": run_rocminfo(user, env, request),
            "hip": run_hip_program(user, env, request),
        }
