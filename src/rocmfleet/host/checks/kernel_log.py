"""Reading the kernel's log, and finding a place in it again."""

from __future__ import annotations

from typing import TypedDict

from rocmfleet.host.probe import boot
from rocmfleet.host.records import LogMark
from rocmfleet.host.system import ancestry, people
from rocmfleet.host.system.commands import attempt

WORDS = ("amdgpu", "kfd", "amdkcl", "[drm")
KEPT_LINES = 20_000


class LogReading(TypedDict):
    """The log, and whose the processes were when it was read. A fault's lines give only a process id."""

    lines: list[str] | None
    personal: list[int]
    system: list[int]


def lines() -> list[str] | None:
    """The lines about the GPU; None if the log cannot be read."""
    status, output, _ = attempt("dmesg")
    about_the_gpu = [line for line in output.splitlines() if any(word in line for word in WORDS)]
    return None if status else about_the_gpu[-KEPT_LINES:]


def read_with_owners() -> LogReading:
    personal = {process.pid for process in people.processes() if process.person}
    return {
        "lines": lines(),
        "personal": sorted(map(int, personal)),
        "system": [
            int(pid)
            for pid in ancestry.processes()
            if pid not in personal and not ancestry.status(pid).has_ended
        ],
    }


def end_of(logged: list[str], boot_id: str) -> LogMark:
    last = logged[-1] if logged else ""
    return {"boot": boot_id, "last": last, "repeats": logged.count(last), "is_pinned": False}


def present_end() -> LogMark:
    return end_of(lines() or [], boot.boot_id())


def after(mark: LogMark | None, logged: list[str], boot_id: str) -> list[str]:
    """The lines that follow a mark. All of them do, if it is from another boot or has left the ring."""
    if not mark or mark["boot"] != boot_id:
        return logged
    places = [place for place, line in enumerate(logged) if line == mark["last"]]
    if not 0 < mark["repeats"] <= len(places):
        return logged
    return logged[places[mark["repeats"] - 1] + 1 :]


def added(earlier: list[str] | None, later: list[str] | None) -> list[str] | None:
    """What was logged between two readings."""
    if earlier is None or later is None:
        return None
    return after(end_of(earlier, ""), later, "")
