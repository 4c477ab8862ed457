"""Faults in a kernel log, told apart from harmless lines and counted as events."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from rocmfleet.plan.model.results import Cause, Check, Finding, Level, Result

WHOLE, DURING = "kernel log", "kernel faults during the run"
# Only the line that opens an event matches, not the lines of detail that follow it.
OPENINGS = {
    Cause.PAGE_FAULT: r"\] (?:retry |no-retry )?page fault \(|GPU fault detected|VMC page fault",
    Cause.RING_TIMEOUT: r"ring \S+ timeout",
    Cause.RESET: r"GPU reset begin|Starting \S+ ring reset|device wedged",
    Cause.MES_FAILURE: r"MES(?:\(\d+\))? failed to respond",
    Cause.MISSING_FIRMWARE: r"Direct firmware load for amdgpu/\S+ failed|firmware: failed to load amdgpu/",
    Cause.DRIVER_FAILED: r"Fatal error during GPU init|PCI rejects atomics",
    Cause.MODULE_FAILED: r"amdgpu: (?:Unknown symbol|disagrees about version|.* invalid for parameter)",
    Cause.IGNORED_PARAMETER: r"unknown parameter '\S+' ignored",
    Cause.DEPRECATED_SETTING: r"via module parameter is deprecated",
}
PATTERN = re.compile("|".join(f"({pattern})" for pattern in OPENINGS.values()))
WARNINGS = (Cause.IGNORED_PARAMETER, Cause.DEPRECATED_SETTING)
# Further lines of one kind, this soon and with no other fault between, are the same event.
SAME_EVENT_SECONDS = {
    Cause.PAGE_FAULT: 1.0,
    Cause.RESET: 30.0,
    Cause.MES_FAILURE: 30.0,
    Cause.MODULE_FAILED: 5.0,
}
# The driver names the process in the opening line of a page fault or a timeout, or in the next.
PROCESS = re.compile(r"[Pp]rocess .*? pid ([0-9]+) thread ")
NAMING_A_PROCESS = (Cause.PAGE_FAULT, Cause.RING_TIMEOUT)
# These follow a hang, and so belong to the process that hung.
AFTERMATH, AFTERMATH_SECONDS = (Cause.RESET, Cause.MES_FAILURE), 60.0
HINTS = {
    Cause.MISSING_FIRMWARE: "Install the distribution's AMD firmware package, and rebuild the initramfs.",
    Cause.DRIVER_FAILED: "Read `dmesg | grep amdgpu` on the host from the top.",
    Cause.MODULE_FAILED: "The module does not fit this kernel. Rebuild it, or use `driver: in-tree`.",
}
SEE_WORKLOADS = "Choose workloads under `checks:` to find what sets it off; `rocmfleet fixes` lists remedies."


@dataclass(frozen=True)
class Event:
    kind: Cause
    line: str
    time: float
    pid: int = 0
    """The process that the driver blames; 0 if it names none."""


def process_named(opening: str, following: str) -> int:
    named = PROCESS.search(opening) or (not PATTERN.search(following) and PROCESS.search(following))
    return int(named[1]) if named else 0


def events(lines: Sequence[str]) -> list[Event]:
    logged: list[Event] = []
    latest: dict[tuple[Cause, int], float] = {}
    blamed: Event | None = None
    for line, following in pairwise([*lines, ""]):
        if not (opening := PATTERN.search(line)):
            continue
        kind = list(OPENINGS)[(opening.lastindex or 1) - 1]
        stamp = re.match(r"\[ *([0-9]+\.[0-9]+)\]", line)
        event = Event(kind, line[stamp.end() if stamp else 0 :].strip(), float(stamp[1]) if stamp else 0.0)
        if kind in NAMING_A_PROCESS:
            blamed = event = replace(event, pid=process_named(line, following))
        elif kind in AFTERMATH and blamed and event.time - blamed.time <= AFTERMATH_SECONDS:
            event = replace(event, pid=blamed.pid)
        if kind == Cause.RING_TIMEOUT:
            latest.clear()
        earlier = latest.get((kind, event.pid))
        if earlier is None or event.time - earlier > SAME_EVENT_SECONDS.get(kind, -1):
            logged.append(event)
        latest[kind, event.pid] = event.time
    return logged


def summaries(logged: Sequence[Event]) -> dict[Cause, str]:
    counts, first = Counter(event.kind for event in logged), {event.kind: event for event in reversed(logged)}
    return {kind: f"{count} x {kind}: {first[kind].line}" for kind, count in counts.items()}


def faults_among(logged: Sequence[Event]) -> list[Event]:
    mild = set(WARNINGS)
    # The driver asks for optional firmware too, and carries on without it.
    if all(event.kind != Cause.DRIVER_FAILED for event in logged):
        mild.add(Cause.MISSING_FIRMWARE)
    return [event for event in logged if event.kind not in mild]


def judge_events(name: str, logged: Sequence[Event]) -> list[Check | Finding]:
    """One failed check for each kind of fault, and a warning for each kind that is none."""
    faults = summaries(faults_among(logged))
    failures = [
        Check(name, Result.FAILED, summary, HINTS.get(kind, SEE_WORKLOADS), kind)
        for kind, summary in faults.items()
    ]
    warnings = [
        Finding(Level.WARNING, f"The kernel log has {summary}", HINTS.get(kind, ""))
        for kind, summary in summaries(logged).items()
        if kind not in faults
    ]
    return [*(failures or [Check(name, Result.PASSED, "no GPU fault")]), *warnings]


def judge(name: str, lines: list[str] | None) -> list[Check | Finding]:
    if lines is None:
        return [Check(name, Result.NOT_CHECKED, "dmesg could not be read")]
    return judge_events(name, events(lines))
