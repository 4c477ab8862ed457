"""The installation checks of `verify` that one probe cannot make. The control machine judges them."""

from __future__ import annotations

import json
import os
import pwd
import sys

from rocmfleet.host import jobs, occupancy, paths
from rocmfleet.host.access import devices
from rocmfleet.host.wire import SEARCH_PATH, resolve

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
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        try:
            jobs.become(user)
            denied = [path for path in devices() if not os.access(path, os.R_OK | os.W_OK)]
            os.write(writer, json.dumps(denied).encode())
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader) as answer:
        found: list[str] | None = json.loads(answer.read() or "null")
    return found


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
        "loaded": jobs.run_as(user, env, [sys.executable, "-IS", "-", *sonames], 60, source),
        "rocminfo": jobs.run_as(user, env, ["ldd", rocminfo], 60)["output"] if rocminfo else "",
    }


def import_torch(environment: str, source: str) -> dict[str, Any]:
    python = environment + "/bin/python"
    user = jobs.account("", python)
    return jobs.run_as(user, jobs.login_environment(user), [python, "-B", "-", "torch"], 300, source)


def describe(request: str) -> str:
    wanted = json.loads(request)
    user = jobs.account(wanted["user"], "/opt/rocm/bin/rocminfo")
    env, ssh = jobs.login_environment(user), occupancy.ssh_environment()
    facts: dict[str, Any] = {
        "user": user.pw_name,
        "login": {name: env.get(name) for name in wanted["names"]} if env else None,
        "ssh": {name: ssh.get(name) for name in wanted["names"]} if ssh else None,
        "devices": devices(),
        "denied": {name: denied_devices(name) for name in {*wanted["users"], user.pw_name}},
    }
    if wanted["maps"] and os.path.isdir(paths.RUNTIME):
        facts["runtime"] = runtime_facts(user, ssh or env, wanted["maps"])
        facts["pythons"] = {path: import_torch(path, wanted["maps"]) for path in wanted["pythons"]}
    rocminfo, hipcc = find_tool("rocminfo", env), find_tool("hipcc", env)
    if rocminfo:
        facts["rocminfo"] = jobs.run_as(user, env, [rocminfo], wanted["seconds"])
    if hipcc:
        targets = ["--offload-arch=" + target for target in wanted["targets"]]
        command = ["sh", "-c", COMPILE_AND_RUN, "sh", hipcc, *targets]
        facts["hip"] = jobs.run_as(user, env, command, wanted["seconds"], wanted["hip"])
    facts["log"] = jobs.kernel_log()
    return json.dumps(facts)
