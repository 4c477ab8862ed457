"""Whose each process is: a person's or the system's, and in a container or not."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
from typing import NamedTuple

from rocmfleet.host.reading import peek, read
from rocmfleet.host.system import ancestry

DEFAULT_FIRST_UID = 1000
NO_LOGIN_UID = "4294967295"
UNIT_FOLDERS = ("/usr/lib/systemd/user", "/etc/systemd/user")
# What a login may leave behind outside any unit, and that does no work by itself.
AGENTS = (
    "ssh-agent",
    "gpg-agent",
    "dirmngr",
    "scdaemon",
    "keyboxd",
    "dbus-daemon",
    "dbus-launch",
    "(sd-pam)",
)


class Process(NamedTuple):
    pid: str
    name: str
    uid: int
    person: str
    """The name of the person whose it is; empty if it is the system's."""
    terminal: int
    in_container: bool


def label(pid: str) -> str:
    """A process as a report names it."""
    return f"{peek(f'/proc/{pid}/comm')} (pid {pid})"


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def first_uid() -> int:
    """Below it, accounts are the system's."""
    setting = re.search(r"(?m)^\s*UID_MIN\s+([0-9]+)", read("/etc/login.defs") or "")
    return int(setting[1]) if setting else DEFAULT_FIRST_UID


def has_shell(user: pwd.struct_passwd) -> bool:
    return not user.pw_shell.endswith(("nologin", "false"))


def can_log_in(uid: int) -> bool:
    """A service's account may have a high id too. One that is unknown may be a directory's that is down."""
    try:
        return has_shell(pwd.getpwuid(uid))
    except KeyError:
        return True


def pid_namespace(pid: str) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/pid")
    return ""


def login_uid(pid: str, inherited: str) -> int | None:
    """Who logged in to start a process. sudo does not change it. One that init has too says nothing."""
    given = peek(f"/proc/{pid}/loginuid")
    return int(given) if given not in ("", NO_LOGIN_UID, inherited) else None


def processes() -> list[Process]:
    """Every living process but this one and those above it."""
    ours, lowest, found = ancestry.ancestors(), first_uid(), []
    login_of_init, our_namespace = peek("/proc/1/loginuid"), pid_namespace("self")
    for pid in ancestry.processes():
        status = ancestry.status(pid)
        owner = re.search(r"(?m)^Uid:\s+([0-9]+)", peek(f"/proc/{pid}/status"))
        if pid in ours or not owner or status.has_ended:
            continue
        uid = int(owner[1])
        starter = uid or login_uid(pid, login_of_init) or 0
        person = user_name(starter) if starter >= lowest and can_log_in(starter) else ""
        in_container = pid_namespace(pid) != our_namespace
        found.append(Process(pid, peek(f"/proc/{pid}/comm"), uid, person, status.terminal, in_container))
    return found


def shares_our_terminals(pid: str) -> bool:
    """A container that shares the host's processes still has pseudo-terminals of its own."""
    with contextlib.suppress(OSError):
        return os.stat(f"/proc/{pid}/root/dev/pts").st_dev == os.stat("/dev/pts").st_dev
    return False


def is_standard_unit(cgroups: str) -> bool:
    """Whether this text of /proc/PID/cgroup is of a user's systemd, or of a unit that every user gets."""
    place = re.search(r"(?m)/user@[0-9]+\.service/(?:[^/\n]+\.slice/)*([^/\n]+)", cgroups)
    if not place:
        return False
    unit = place[1]
    if unit == "init.scope" or unit.startswith("dbus-:"):  # The second is a service that D-Bus started.
        return True
    template = re.sub(r"@.*\.", "@.", unit)
    return any(os.path.exists(f"{folder}/{template}") for folder in UNIT_FOLDERS)


def is_helper(process: Process) -> bool:
    """Whether a person's process only serves their logins, as a sound server or an agent does."""
    return process.name in AGENTS or is_standard_unit(peek(f"/proc/{process.pid}/cgroup"))
