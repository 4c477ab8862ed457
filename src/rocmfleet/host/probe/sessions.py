"""Users and services. These questions are cheap enough to ask of a converged host."""

from __future__ import annotations

import os

from rocmfleet.host.reading import peek, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.probe.records import Account, Service

GPU_GROUPS = ("render", "video")
# The second is for cgroup v1, as on RHEL 8.
CGROUP_ROOTS = ("/sys/fs/cgroup", "/sys/fs/cgroup/systemd")


def account(name: str) -> Account:
    import grp
    import pwd

    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        return {"exists": False, "is_local": False, "gid": 0, "gpu_groups": {}}
    held, gpu_groups = os.getgrouplist(name, entry.pw_gid), {}
    for group in GPU_GROUPS:
        try:
            gpu_groups[group] = grp.getgrnam(group).gr_gid in held
        except KeyError:
            continue
    is_local = f"\n{name}:" in "\n" + (read("/etc/passwd") or "")
    return {"exists": True, "is_local": is_local, "gid": entry.pw_gid, "gpu_groups": gpu_groups}


def environ(pid: str) -> dict[str, str]:
    """The variables that a process was started with."""
    return dict(entry.partition("=")[::2] for entry in peek(f"/proc/{pid}/environ").split("\0"))


def service(unit: str, names: list[str]) -> Service:
    """Whether a unit is running, and what its first process has for the named variables."""
    folder = "system.slice/"
    if "@" in unit:
        folder += "system-" + unit.partition("@")[0].replace("-", "\\x2d") + ".slice/"
    pids = " ".join(peek(f"{root}/{folder}{unit}/cgroup.procs") for root in CGROUP_ROOTS).split()
    variables = environ(pids[0]) if pids else {}
    return {
        "is_running": bool(pids),
        "variables": {name: variables[name] for name in names if name in variables},
    }
