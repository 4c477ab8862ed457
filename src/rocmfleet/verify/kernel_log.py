"""Faults in a kernel log, told apart from harmless lines and counted as events."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from rocmfleet.plan.results import Check, Finding

# Only the line that opens an event matches, not the lines of detail that follow it.
OPENINGS = {
    "page fault": r"\] (?:retry |no-retry )?page fault \(|GPU fault detected|VMC page fault",
    "ring timeout": r"ring \S+ timeout",
    "reset": r"GPU reset begin|Starting \S+ ring reset|device wedged",
    "MES failure": r"MES(?:\(\d+\))? failed to respond",
    "missing firmware": r"Direct firmware load for amdgpu/\S+ failed|firmware: failed to load amdgpu/",
    "driver failed to start": r"Fatal error during GPU init|PCI rejects atomics",
    "module failed to load": r"amdgpu: (?:Unknown symbol|disagrees about version|.* invalid for parameter)",
    "ignored parameter": r"unknown parameter '\S+' ignored",
    "deprecated setting": r"via module parameter is deprecated",
}
PATTERN = re.compile("|".join(f"({pattern})" for pattern in OPENINGS.values()))
WARNINGS = ("ignored parameter", "deprecated setting")
# Further lines of one kind, this soon and with no other fault between, are the same event.
SAME_EVENT_SECONDS = {"page fault": 1.0, "reset": 30.0, "MES failure": 30.0, "module failed to load": 5.0}
HINTS = {
    "missing firmware": "Install the distribution's AMD firmware package, and rebuild the initramfs.",
    "driver failed to start": "Read `dmesg | grep amdgpu` on the host from the top.",
    "module failed to load": "The module does not fit this kernel. Rebuild it, or use `driver: in-tree`.",
}
SEE_WORKLOADS = "Choose workloads under `checks:` to find what sets it off; `rocmfleet fixes` lists remedies."


@dataclass(frozen=True)
class Event:
    kind: str
    line: str
    time: float


def events(lines: Iterable[str]) -> list[Event]:
    found: list[Event] = []
    latest: dict[str, float] = {}
    for line in lines:
        if not (opening := PATTERN.search(line)):
            continue
        kind = list(OPENINGS)[(opening.lastindex or 1) - 1]
        stamp = re.match(r"\[ *([0-9]+\.[0-9]+)\]", line)
        time = float(stamp[1]) if stamp else 0.0
        if kind == "ring timeout":
            latest.clear()
        if kind not in latest or time - latest[kind] > SAME_EVENT_SECONDS.get(kind, -1):
            found.append(Event(kind, line[stamp.end() if stamp else 0 :].strip(), time))
        latest[kind] = time
    return found


def judge(name: str, lines: list[str] | None) -> list[Check | Finding]:
    """One failed check for each kind of fault, so that a new kind is seen to be new."""
    if lines is None:
        return [Check(name, "not-checked", "dmesg could not be read")]
    found = events(lines)
    counts, first = Counter(event.kind for event in found), {event.kind: event for event in reversed(found)}
    # The driver asks for optional firmware too, and carries on without it.
    mild = {*WARNINGS, *([] if "driver failed to start" in counts else ["missing firmware"])}
    told = {kind: f"{count} x {kind}: {first[kind].line}" for kind, count in counts.items()}
    failures = [
        Check(name, "failed", told[kind], HINTS.get(kind, SEE_WORKLOADS), kind)
        for kind in told
        if kind not in mild
    ]
    warnings = [
        Finding("warning", f"The kernel log has {told[kind]}", HINTS.get(kind, ""))
        for kind in told
        if kind in mild
    ]
    return [*(failures or [Check(name, "passed", "no GPU fault")]), *warnings]
