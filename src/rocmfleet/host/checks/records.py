"""What `verify` asks of a host, and what it gets back."""

from __future__ import annotations

from typing import TypedDict

# The status of a job whose program could not be started, as a shell gives it.
CANNOT_START = 127


class OwnSettings(TypedDict):
    """A part of what a user's own start-up files set."""

    all: bool
    names: list[str]


NOTHING: OwnSettings = {"all": False, "names": []}


class JobResult(TypedDict):
    status: int | None
    """Negative for a signal, and None if the deadline passed."""
    output: str
    seconds: float
    stuck: bool
    """Something that it started could not be killed."""


class Job(TypedDict):
    name: str
    command: list[str]
    source: str
    """Its standard input."""


class RoundRequest(TypedDict):
    user: str
    python: str
    seconds: int
    jobs: list[Job]
    has_variables: bool
    ignoring: OwnSettings


class Round(TypedDict):
    jobs: dict[str, JobResult]
    """Empty if the profile has variables, and no login could be made to get them."""
    busy: dict[str, list[str]]
    """For each job that was not run, the processes that held the GPU."""


class SoakRound(Round):
    log: list[str] | None
    """What the kernel logged meanwhile; None if its log cannot be read."""
    memory: int
    """Bytes of GPU memory that are in use afterwards."""


class Soak(TypedDict):
    count: int
    rounds: list[SoakRound]
    """All of them, or an even sample of a long soak."""


class InspectionRequest(TypedDict):
    user: str
    seconds: int
    names: list[str]
    """The variables to look for in a login."""
    ignoring: OwnSettings
    over_ssh: bool
    users: list[str]
    pythons: list[str]
    maps: str
    """The program that reports what a process has mapped; empty if there is no patched runtime."""
    hip: str
    targets: list[str]


class RuntimeInspection(TypedDict):
    altered: list[str]
    prefix: str
    names: list[str]
    loaded: JobResult
    rocminfo_links: str
    """What ldd says of rocminfo."""
    pythons: dict[str, JobResult]


class Inspection(TypedDict):
    user: str
    passed_over: str
    """Why the checks did not run as the user whom the profile names."""
    login: dict[str, str | None] | None
    system_login: dict[str, str | None] | None
    """Without the user's own start-up files."""
    ssh: dict[str, str | None] | None
    devices: list[str]
    denied: dict[str, list[str] | None]
    """The devices that each user cannot open; None for a user whom the host does not have."""
    runtime: RuntimeInspection | None
    rocminfo: JobResult | None
    hip: JobResult | None
