"""Whether a host may be rebooted now, and rebooting it."""

from __future__ import annotations

import json
import os

from rocmfleet.host import state as store
from rocmfleet.host.commands import attempt, run
from rocmfleet.host.probe import environ
from rocmfleet.host.reading import names, peek, read
from rocmfleet.host.wire import HostError

UNATTENDED_UNLOCK = ("tpm2-device=", "keyscript=")


def processes() -> list[str]:
    return [name for name in names("/proc") if name.isdigit()]


def status(pid: str) -> list[str]:
    """The fields of /proc/PID/stat after the name: state, parent, group, session, terminal."""
    return peek(f"/proc/{pid}/stat").rpartition(") ")[2].split() or ["Z", "0", "0", "0", "0"]


def ancestors() -> list[str]:
    chain = [str(os.getpid())]
    while status(chain[-1])[1] != "0":
        chain.append(status(chain[-1])[1])
    return chain


def ssh_environment() -> dict[str, str]:
    """What sshd gave the command that we are part of, before sudo cleaned it."""
    found = [env for env in map(environ, ancestors()) if "SSH_CONNECTION" in env]
    return found[-1] if found else {}


def login_uid() -> int:
    """Who ran sudo. The variable is gone from our environment, but not from /proc."""
    return int(environ("self").get("SUDO_UID", os.getuid()))


def ssh_port() -> int:
    return int(ssh_environment().get("SSH_CONNECTION", "0").split()[-1])


def kfd_users(_: str) -> str:
    found = []
    for pid in processes():
        try:
            held = os.listdir(f"/proc/{pid}/fd")
        except OSError:
            continue
        for descriptor in held:
            try:
                if os.readlink(f"/proc/{pid}/fd/{descriptor}") == "/dev/kfd":
                    found.append(f"{peek(f'/proc/{pid}/comm')} (pid {pid})")
                    break
            except OSError:
                continue
    return ", ".join(found)


def user_name(uid: int) -> str:
    import pwd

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
    found = logind_people(ours) if os.path.isdir("/run/systemd/system") else None
    without_logind = found is None
    if found is None:
        found = {line.split()[0] for line in attempt("who").output.splitlines() if line}
    for pid in set(processes()) - set(ours):
        title, terminal = peek(f"/proc/{pid}/cmdline"), int(status(pid)[4])
        if without_logind and title.startswith(("sshd: ", "sshd-session: ")) and "@" in title:
            found.add(title.split()[1].partition("@")[0])
        elif 136 <= os.major(terminal) <= 143:  # Pseudo-terminals: not a getty, nor a greeter.
            for line in peek(f"/proc/{pid}/status").splitlines():
                if line.startswith("Uid:"):
                    found.add(user_name(int(line.split()[1])))
    return sorted(found)


def inhibitors() -> list[str]:
    manager = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
    if not os.path.isdir("/run/systemd/system"):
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


def obstacles() -> list[str]:
    jobs = kfd_users("")
    return [
        *(f"{name} is logged in" for name in people()),
        *([f"the GPU is in use by {jobs}"] if jobs else []),
        *(f"shutdown is inhibited by {one}" for one in inhibitors()),
        *(f"{disk} needs a passphrase at boot" for disk in locked_disks()),
    ]


def describe(_: str) -> str:
    return "\n".join(obstacles())


def reboot() -> dict[str, str]:
    """Looks once more, at the last moment, and under the lock so that no change is cut short."""
    with store.locked():
        found = obstacles()
        if found:
            raise HostError("Not rebooted: " + "; ".join(found) + ".", "", "deferred")
        os.sync()
        run("reboot")
    return {}
