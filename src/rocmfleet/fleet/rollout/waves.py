"""Who goes when in a roll-out. It decides only; nothing here reaches a host."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from rocmfleet.problems import InputError, Problem


class Outcome(Enum):
    """What one host's turn means for the others."""

    PROVEN = auto()
    FAILED = auto()
    NO_PROOF = auto()
    """It shows nothing either way."""
    ON_HOLD = auto()
    """It has the change, and cannot be verified yet."""
    BUSY = auto()


def share(text: str, hosts: int, option: str) -> float:
    match = re.fullmatch(r"([0-9]{1,6})(%?)", text.strip())
    if not match or (match[2] and int(match[1]) > 100):
        raise InputError(
            Problem(option, f"`{text}` is not a number of hosts or a percentage.", "Write 3 or 25%.")
        )
    return int(match[1]) * hosts / 100 if match[2] else int(match[1])


def sizes(text: str, hosts: int) -> list[int]:
    if not all(share(part, 1, "--waves") for part in text.split(",")):
        raise InputError(Problem("--waves", "A wave cannot be empty.", "Write something like 1,25%,100%."))
    return [max(1, math.ceil(share(part, hosts, "--waves"))) for part in text.split(",")]


@dataclass
class Schedule:
    """A group is the hosts with one pairing of hardware and change. None goes before its canary."""

    group_of: Mapping[str, Hashable]
    sizes: Sequence[int]
    budget: int
    waiting: list[str] = field(default_factory=list)
    busy: list[str] = field(default_factory=list)
    proven: set[Hashable] = field(default_factory=set)
    stopped: dict[Hashable, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    waves_run: int = 0

    @property
    def spent(self) -> bool:
        return len(self.failures) > self.budget

    def record(self, host: str, outcome: Outcome) -> None:
        group = self.group_of[host]
        if outcome == Outcome.PROVEN:
            self.proven.add(group)
        elif outcome == Outcome.BUSY:
            self.busy.append(host)
        elif outcome == Outcome.FAILED:
            self.failures.append(host)
        if group not in self.proven and outcome in (Outcome.FAILED, Outcome.ON_HOLD):
            how = "failed" if outcome == Outcome.FAILED else "has the change and is not verified yet"
            self.stopped[group] = f"its canary {host} {how}"

    def retry_busy(self) -> None:
        self.waiting, self.busy = self.waiting + self.busy, []

    def next_wave(self) -> tuple[str, list[str]]:
        """A name for it and its hosts; no hosts when the roll-out is over."""
        free = (
            [] if self.spent else [host for host in self.waiting if self.group_of[host] not in self.stopped]
        )
        untried = {
            self.group_of[host]: host for host in reversed(free) if self.group_of[host] not in self.proven
        }
        if untried or not free:
            name, hosts = "Canaries", [host for host in free if untried.get(self.group_of[host]) == host]
        else:
            hosts = free[: self.sizes[min(self.waves_run, len(self.sizes) - 1)]]
            self.waves_run += 1
            name = f"Wave {self.waves_run}"
        going = set(hosts)
        self.waiting = [host for host in self.waiting if host not in going]
        return name, hosts

    def why_left(self, host: str) -> str:
        spent = f"the failure budget was spent by {', '.join(self.failures)}"
        return self.stopped.get(self.group_of[host], spent)
