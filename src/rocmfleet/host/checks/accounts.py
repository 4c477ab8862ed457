"""Who runs the checks. They run code that users can write, so it is never anyone who could become root."""

from __future__ import annotations

import ctypes
import grp
import os
import pwd
import resource

from rocmfleet.host.errors import HostError
from rocmfleet.host.probe.hardware import device_nodes
from rocmfleet.host.probe.sessions import GPU_GROUPS
from rocmfleet.host.reading import NOBODY, which
from rocmfleet.host.system import ancestry
from rocmfleet.host.system.children import in_child
from rocmfleet.host.system.commands import attempt

PR_SET_NO_NEW_PRIVS = 38
ACCESS_SECONDS = 20
# Each of these makes a member root, through sudo, polkit, a daemon's socket or the raw disk.
ADMINISTRATIVE_GROUPS = ("root", "sudo", "wheel", "admin", "disk", "docker", "lxd", "incus-admin", "libvirt")


def nobody() -> pwd.struct_passwd:
    """The default account for checks."""
    try:
        entry = pwd.getpwnam("nobody")
    except KeyError:
        entry = None
    if entry and entry.pw_uid and entry.pw_gid:
        return entry
    return pwd.struct_passwd(("nobody", "x", NOBODY, NOBODY, "", "/nonexistent", "/usr/sbin/nologin"))


def group_ids(names: tuple[str, ...]) -> dict[int, str]:
    """Those of the named groups that the host has, by id."""
    known = {}
    for name in names:
        try:
            known[grp.getgrnam(name).gr_gid] = name
        except KeyError:
            continue
    return known


def gpu_groups() -> list[int]:
    """The groups that open the GPU: the usual ones, and those that own its device nodes."""
    owners = {os.stat(device).st_gid for device in device_nodes()}
    return sorted({*group_ids(GPU_GROUPS), *owners} - {*group_ids(ADMINISTRATIVE_GROUPS)})


def privilege(user: pwd.struct_passwd) -> str:
    """How this account could become root, as the rest of a sentence about it; empty if it cannot."""
    if user.pw_uid == 0:
        return "has uid 0"
    if user.pw_uid == ancestry.login_uid():
        return "can use sudo"
    administrative = group_ids(ADMINISTRATIVE_GROUPS)
    for gid in os.getgrouplist(user.pw_name, user.pw_gid):
        if gid in administrative:
            return f"is in the group {administrative[gid]}"
    if which("sudo"):
        # sudo and sudo-rs both say this. Any other answer counts against the account.
        listing = attempt("sudo", "-n", "-l", "-U", user.pw_name)
        if "is not allowed to run sudo" not in listing.output + listing.errors:
            return "can use sudo"
    return ""


def forbid_new_privileges() -> None:
    """From now on, sudo and every other set-uid program give this process and its children nothing."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "no_new_privs cannot be set")


def groups_of(user: pwd.struct_passwd) -> list[int]:
    if user.pw_name == "nobody":
        return gpu_groups()
    return os.getgrouplist(user.pw_name, user.pw_gid)


def become(user: pwd.struct_passwd) -> None:
    """Give up root for good."""
    os.setgroups(groups_of(user))
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    forbid_new_privileges()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def denied(user: pwd.struct_passwd, paths: list[str], mode: int) -> list[str]:
    """Those of `paths` to which the kernel does not give the user this access."""

    def ask_the_kernel() -> list[str]:
        become(user)
        return [path for path in paths if not os.access(path, mode)]

    return in_child(ask_the_kernel, ", ".join(paths), ACCESS_SECONDS)


def owner_of(program: str) -> pwd.struct_passwd | None:
    """The user who owns the outermost folder around `program` that is not root's."""
    path = ""
    for name in program.split("/")[1:]:
        path += "/" + name
        try:
            if os.stat(path).st_uid:
                return pwd.getpwuid(os.stat(path).st_uid)
        except (OSError, KeyError):
            break
    return None


def for_checks(name: str, program: str = "") -> tuple[pwd.struct_passwd, str]:
    """The account that runs checks, and why it is not the one called `name`, if it is not.

    With no name it is `nobody`, unless `program` is in a folder that only its owner can enter.
    """
    if name and name != "nobody":
        try:
            named = pwd.getpwnam(name)
        except KeyError:
            raise HostError(f"There is no user {name} to run the checks.", "Correct `checks.user`.") from None
        objection = privilege(named)
        return (nobody(), f"{name} {objection}") if objection else (named, "")
    if not name and program and denied(nobody(), [program], os.X_OK):
        owner = owner_of(program)
        if owner and not privilege(owner):
            return owner, ""
    return nobody(), ""
