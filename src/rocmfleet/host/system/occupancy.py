"""Who and what is using a host, and so whether it may be rebooted now."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
from typing import TypedDict

from rocmfleet.host.probe.facts import has_systemd
from rocmfleet.host.reading import peek, read
from rocmfleet.host.system.ancestry import ancestors, processes, status
from rocmfleet.host.system.commands import attempt

UNATTENDED_UNLOCK = ("tpm2-device=", "keyscript=")


class Blocker(TypedDict):
    """A reason not to reboot."""

    message: str
    is_permanent: bool
    """No waiting will end it."""


def holds_the_gpu(pid: str) -> bool:
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{descriptor}") == "/dev/kfd":
                    return True
    return False


def gpu_users() -> list[str]:
    """The name and the id of each process that has /dev/kfd open."""
    return [f"{peek(f'/proc/{pid}/comm')} (pid {pid})" for pid in processes() if holds_the_gpu(pid)]


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def logind_people(ours: list[str]) -> set[str] | None:
    listed = attempt("loginctl", "list-sessions", "--no-legend")
    if listed.status:
        return None
    people = set()
    for line in listed.output.splitlines():
        shown = attempt("loginctl", "show-session", line.split()[0]).output
        session = dict(row.partition("=")[::2] for row in shown.splitlines())
        in_use = session.get("Class", "").startswith("user") and session["State"] != "closing"
        if in_use and session["Leader"] not in ours:
            people.add(session["Name"])
    return people


def people() -> list[str]:
    """Who is logged in, or has left a terminal running, as in tmux."""
    ours = ancestors()
    users = logind_people(ours) if has_systemd() else None
    without_logind = users is None
    if users is None:
        users = {line.split()[0] for line in attempt("who").output.splitlines() if line}
    for pid in set(processes()) - set(ours):
        title, terminal = peek(f"/proc/{pid}/cmdline"), status(pid).terminal
        if without_logind and title.startswith(("sshd: ", "sshd-session: ")) and "@" in title:
            users.add(title.split()[1].partition("@")[0])
        elif 136 <= os.major(terminal) <= 143:  # Pseudo-terminals: not a getty, nor a greeter.
            for line in peek(f"/proc/{pid}/status").splitlines():
                if line.startswith("Uid:"):
                    users.add(user_name(int(line.split()[1])))
    return sorted(users)


def inhibitors() -> list[str]:
    manager = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
    if not has_systemd():
        return []
    listed = attempt("busctl", "--json=short", "call", *manager, "ListInhibitors")
    rows = [] if listed.status else json.loads(listed.output)["data"][0]
    return [
        f"{who} ({why})"
        for what, who, why, mode, *_ in rows
        if "shutdown" in what.split(":") and mode.startswith("block")
    ]


def locked_disks() -> list[str]:
    """Encrypted disks that would stop the boot to ask for a passphrase."""
    disks = []
    for line in (read("/etc/crypttab") or "").splitlines():
        name, _, key, options = [*line.split(), "", "", "", ""][:4]
        optional = {"noauto", "nofail"}.intersection(options.split(","))
        unattended = key not in ("", "none", "-") or any(way in options for way in UNATTENDED_UNLOCK)
        if name[:1] not in ("", "#") and not optional and not unattended:
            disks.append(name)
    if not disks and not read("/etc/crypttab") and "rd.luks" in peek("/proc/cmdline"):
        disks.append("the root disk")
    return disks


def reboot_blockers() -> list[Blocker]:
    reasons = [f"{name} is logged in" for name in people()]
    jobs = gpu_users()
    if jobs:
        reasons.append(f"the GPU is in use by {', '.join(jobs)}")
    reasons += [f"shutdown is inhibited by {inhibitor}" for inhibitor in inhibitors()]
    blockers: list[Blocker] = [{"message": reason, "is_permanent": False} for reason in reasons]
    for disk in locked_disks():
        blockers.append({"message": f"{disk} needs a passphrase at boot", "is_permanent": True})
    return blockers
