"""The host's processes, and the SSH login that this one descends from."""

from __future__ import annotations

import os
from typing import NamedTuple

from rocmfleet.host.probe.sessions import environ
from rocmfleet.host.reading import names, peek


class ProcessStatus(NamedTuple):
    parent: str
    terminal: int
    has_ended: bool
    ticks: int
    """The processor time that it has used."""


def processes() -> list[str]:
    return [name for name in names("/proc") if name.isdigit()]


def status(pid: str) -> ProcessStatus:
    """From /proc/PID/stat. A process that has ended has neither a parent nor a terminal."""
    fields = peek(f"/proc/{pid}/stat").rpartition(") ")[2].split()
    if not fields:
        return ProcessStatus("0", 0, True, 0)
    return ProcessStatus(fields[1], int(fields[4]), fields[0] == "Z", int(fields[11]) + int(fields[12]))


def ancestors() -> list[str]:
    """This process and all above it."""
    chain, pid = [], str(os.getpid())
    while pid != "0":
        chain.append(pid)
        pid = status(pid).parent
    return chain


def ssh_environment() -> dict[str, str]:
    """What sshd gave the command that we are part of, before sudo cleaned it."""
    from_sshd = [env for env in map(environ, ancestors()) if "SSH_CONNECTION" in env]
    return from_sshd[-1] if from_sshd else {}


def login_uid() -> int:
    """Who ran sudo. The variable is gone from our environment, but not from /proc."""
    return int(environ("self").get("SUDO_UID", os.getuid()))


def ssh_port() -> int:
    return int(ssh_environment().get("SSH_CONNECTION", "0").split()[-1])
