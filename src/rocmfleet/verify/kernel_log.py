"""Faults in a kernel log, told apart from harmless lines and counted as events."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from rocmfleet.plan.model.results import Cause, Check, Finding, Level, Result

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


def events(lines: Iterable[str]) -> list[Event]:
    logged: list[Event] = []
    latest: dict[Cause, float] = {}
    for line in lines:
        if not (opening := PATTERN.search(line)):
            continue
        kind = list(OPENINGS)[(opening.lastindex or 1) - 1]
        stamp = re.match(r"\[ *([0-9]+\.[0-9]+)\]", line)
        time = float(stamp[1]) if stamp else 0.0
        if kind == Cause.RING_TIMEOUT:
            latest.clear()
        if kind not in latest or time - latest[kind] > SAME_EVENT_SECONDS.get(kind, -1):
            logged.append(Event(kind, line[stamp.end() if stamp else 0 :].strip(), time))
        latest[kind] = time
    return logged


def judge(name: str, lines: list[str] | None) -> list[Check | Finding]:
    """One failed check for each kind of fault, so that a new kind is seen to be new."""
    if lines is None:
        return [Check(name, Result.NOT_CHECKED, "dmesg could not be read")]
    logged = events(lines)
    counts, first = Counter(event.kind for event in logged), {event.kind: event for event in reversed(logged)}
    # The driver asks for optional firmware too, and carries on without it.
    mild = set(WARNINGS)
    if Cause.DRIVER_FAILED not in counts:
        mild.add(Cause.MISSING_FIRMWARE)
    told = {kind: f"{count} x {kind}: {first[kind].line}" for kind, count in counts.items()}
    failures = [
        Check(name, Result.FAILED, told[kind], HINTS.get(kind, SEE_WORKLOADS), kind)
        for kind in told
        if kind not in mild
    ]
    warnings = [
        Finding(Level.WARNING, f"The kernel log has {told[kind]}", HINTS.get(kind, ""))
        for kind in told
        if kind in mild
    ]
    return [*(failures or [Check(name, Result.PASSED, "no GPU fault")]), *warnings]
