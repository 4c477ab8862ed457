"""Who and what is using a host."""

from __future__ import annotations

import contextlib
import os
import re
import time

from rocmfleet.host.probe.facts import has_systemd
from rocmfleet.host.reading import names, peek
from rocmfleet.host.system import ancestry, people
from rocmfleet.host.system.commands import attempt
from rocmfleet.host.system.people import Process

# Their major device numbers.
PSEUDO_TERMINALS = range(136, 144)
WATCH_SECONDS = 0.5
LOGOUT_SECONDS = 2


def holds(pid: str, device: str) -> bool:
    """Whether a process has a device open whose path ends in this pattern, as it does in a chroot."""
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if re.search(device + "$", os.readlink(f"/proc/{pid}/fd/{descriptor}")):
                    return True
    return False


def kfd_holders() -> list[str]:
    return [pid for pid in ancestry.processes() if holds(pid, "/dev/kfd")]


def gpu_users() -> list[str]:
    """The name and the id of each process that has /dev/kfd open."""
    return [people.label(pid) for pid in kfd_holders()]


def computing(candidates: list[Process]) -> list[Process]:
    """Those of these processes that use the processor while we watch."""
    before = {process.pid: ancestry.status(process.pid).ticks for process in candidates}
    if candidates:
        time.sleep(WATCH_SECONDS)
    return [process for process in candidates if ancestry.status(process.pid).ticks > before[process.pid]]


def jobs(running: list[Process]) -> list[Process]:
    """People's work, whether or not they are logged in.

    A container may run as any id, and idle in a shell for months, so it counts only while it is at work.
    """
    contained = [process for process in running if process.in_container]
    personal = [process for process in running if process.person and not people.is_helper(process)]
    found = [process for process in personal if not process.in_container]
    found += [process for process in contained if holds(process.pid, "/dev/dri/renderD[0-9]+")]
    return found + computing([process for process in personal if process not in found])


def logind_people(ours: list[str]) -> set[str] | None:
    listed = attempt("loginctl", "list-sessions", "--no-legend")
    if listed.status:
        return None
    users = set()
    for line in listed.output.splitlines():
        shown = attempt("loginctl", "show-session", line.split()[0]).output
        session = dict(row.partition("=")[::2] for row in shown.splitlines())
        in_use = session.get("Class", "").startswith("user") and session["State"] != "closing"
        if in_use and session["Leader"] not in ours:
            users.add(session["Name"])
    return users


def has_terminal(process: Process) -> bool:
    """Whether it runs on one of the host's pseudo-terminals, which no getty or greeter does."""
    if process.in_container or os.major(process.terminal) not in PSEUDO_TERMINALS:
        return False
    return people.shares_our_terminals(process.pid)


def logged_in(running: list[Process]) -> list[str]:
    """Who is logged in, or has left a terminal running, as in tmux."""
    users = logind_people(ancestry.ancestors()) if has_systemd() else None
    if users is None:
        users = {line.split()[0] for line in attempt("who").output.splitlines() if line}
        for title in (peek(f"/proc/{process.pid}/cmdline") for process in running):
            if title.startswith(("sshd: ", "sshd-session: ")) and "@" in title:
                users.add(title.split()[1].partition("@")[0])
    users.update(people.user_name(process.uid) for process in running if has_terminal(process))
    return sorted(users)


def inhibitors() -> list[str]:
    """Who blocks a shutdown, and why. busctl's plain form is the only one that RHEL 8 has."""
    manager = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
    if not has_systemd():
        return []
    listed = attempt("busctl", "call", *manager, "ListInhibitors")
    if listed.status:
        return ["something that logind would not name"] if names("/run/systemd/inhibit") else []
    texts = re.findall(r'"((?:\\.|[^"\\])*)"', listed.output)
    return [
        f"{who} ({why})"
        for what, who, why, mode in zip(*[iter(texts)] * 4)
        if "shutdown" in what.split(":") and mode.startswith("block")
    ]


def occupants() -> tuple[list[str], list[Process]]:
    """Who is logged in, and the jobs. A login that this run has just closed is given a moment to end."""
    ours, deadline = people.user_name(ancestry.login_uid()), time.monotonic() + LOGOUT_SECONDS
    while True:
        running = people.processes()
        present, working = logged_in(running), jobs(running)
        if ours not in (*present, *(job.person for job in working)) or time.monotonic() > deadline:
            return present, working
        time.sleep(0.1)


def survey() -> tuple[list[str], list[str]]:
    """Each use of the host that a reboot would end, and the processes that hold the GPU."""
    present, all_jobs = occupants()
    reasons = [f"{name} is logged in" for name in present]
    holders = {pid: people.label(pid) for pid in kfd_holders()}
    if holders:
        reasons.append(f"the GPU is in use by {', '.join(holders.values())}")
    working: dict[str, Process] = {}
    for job in all_jobs:
        if job.person not in present and job.pid not in holders:
            working.setdefault(job.person or "a container", job)
    reasons += [f"{owner} is running {people.label(job.pid)}" for owner, job in working.items()]
    reasons += [f"shutdown is inhibited by {inhibitor}" for inhibitor in inhibitors()]
    return reasons, list(holders.values())
