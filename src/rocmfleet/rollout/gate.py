"""Whether one more host may get a change, given where all the others stand."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from rocmfleet.rollout.positions import FAILURES, KERNEL, PASSES, Position, Settings, Standing, names_of
from rocmfleet.rollout.verdicts import is_ignored
from rocmfleet.text import host_list

UNPROVEN = (Standing.RETRYING, Standing.STAGED, Standing.OPEN, Standing.SUSPECT)
# Whom a host of each standing need not wait for: those that are no further on with the change than itself.
GOES_BEFORE = {
    Standing.RETRYING: (Standing.RETRYING,),
    Standing.STAGED: (Standing.RETRYING, Standing.STAGED),
    Standing.OPEN: (Standing.RETRYING, Standing.STAGED),
}
# Each is the end of a sentence about the host that holds its group.
HOLDS_BECAUSE = {
    Standing.RETRYING: "has had these settings before without passing, so it goes first",
    Standing.STAGED: "has the change and is not proven yet",
    Standing.OPEN: "has the change and is not proven yet",
    Standing.SUSPECT: "has the change, and a check that it passed before is in doubt",
    Standing.FAILED: "failed with the change",
    Standing.BROKEN: "failed with the change",
    Standing.LOST: "has not come back from its reboot",
    Standing.UNDONE: "was rolled back from the change",
}


@dataclass(frozen=True)
class Rules:
    """What the administrator has asked of this run."""

    profiles: Mapping[str, str]
    """The digest of the profile of each host in the run."""
    sizes: tuple[int, ...]
    budget: int
    ignored: tuple[str, ...] = ()
    retry: bool = False


@dataclass(frozen=True)
class Tried:
    """The settings that have passed somewhere in the fleet, on whatever hardware."""

    settings: Settings = frozenset()
    names: frozenset[str] = frozenset()
    """Those that this run has proven, whatever value another host gives them."""

    def untried_of(self, position: Position) -> set[str]:
        return names_of(position.brings - self.settings) - self.names


class Gate:
    """The rules for one moment of a run. Proof is positive: only a host that has passed opens the way."""

    def __init__(
        self, rules: Rules, positions: Mapping[str, Position], seen: Collection[str], tried: Tried
    ) -> None:
        self.rules, self.tried = rules, tried
        self.failures = {name: one for name, one in positions.items() if one.standing in FAILURES}
        self.unproven = {name: one for name, one in positions.items() if one.standing in UNPROVEN}
        self.struck = {name: one for name, one in positions.items() if one.failed_with}
        self.holders: dict[str, dict[str, Standing]] = defaultdict(dict)
        self.passed: dict[str, set[frozenset[str]]] = defaultdict(set)
        for name, position in positions.items():
            if position.standing in HOLDS_BECAUSE:
                self.holders[position.group][name] = position.standing
        for name, position in positions.items():
            has_passed = position.standing in PASSES and all(
                is_ignored(one, rules.ignored) for one in position.ignored
            )
            # A pass that is only remembered may be older than a rollback of its group.
            if has_passed and (name in seen or Standing.UNDONE not in self.holders[position.group].values()):
                self.passed[position.group].add(position.checks)

    def is_cleared(self, position: Position) -> bool:
        """Whether a host of its group has passed with the change, by checks that include its own."""
        return any(checks >= position.checks for checks in self.passed[position.group])

    def has_gone_back(self, position: Position) -> bool:
        return Standing.FAILED in self.holders[position.group].values()

    def bearing_on(self, name: str, position: Position, others: Mapping[str, Position]) -> list[str]:
        """Those of `others` that count for this host. What is remembered may be about an older change."""
        return [
            other
            for other, theirs in others.items()
            if other != name
            and (self.rules.profiles.get(other) == theirs.profile or theirs.concerns(position))
        ]

    def holder_of(self, name: str, position: Position) -> str:
        """Why its group holds this host back; empty if it does not."""
        is_cleared = self.is_cleared(position)
        for other, standing in self.holders[position.group].items():
            is_peer = standing in GOES_BEFORE.get(position.standing, ())
            if other != name and not is_peer and (standing == Standing.SUSPECT or not is_cleared):
                return f"{other} {HOLDS_BECAUSE[standing]}"
        return ""

    def trying_the_same(self, name: str, position: Position) -> list[str]:
        """The hosts of any group that have, unproven, a setting that is new to the fleet and to this host."""
        untried = self.tried.untried_of(position)
        return [
            other
            for other in self.bearing_on(name, position, self.unproven if untried else {})
            if untried & self.tried.untried_of(self.unproven[other])
            and self.unproven[other].standing not in GOES_BEFORE.get(position.standing, ())
        ]

    def failed_with_the_same(self, name: str, position: Position) -> list[str]:
        """The hosts of this hardware that failed with a setting of this change, whatever they get now."""
        untried = position.brings - self.tried.settings
        if self.rules.retry or position.failed_with & untried:
            return []
        return [
            other
            for other, theirs in self.struck.items()
            if other != name and theirs.hardware == position.hardware and theirs.failed_with & untried
        ]

    def objection_to_kernel(self, version: str) -> str:
        """Why no further host may get a kernel, whatever its hardware and the budget; empty if one may."""
        setting = KERNEL + version
        has_passed = any(setting in checks for group in self.passed.values() for checks in group)
        failed = [name for name, position in self.struck.items() if setting in position.failed_with]
        if self.rules.retry or has_passed or not failed:
            return ""
        return f"{host_list(failed)} failed with the kernel {version}, which boots next here too"

    def failures_for(self, name: str, position: Position) -> list[str]:
        return self.bearing_on(name, position, self.failures)

    def spent_budget(self, failures: list[str]) -> str:
        if len(failures) > self.rules.budget:
            return f"the failure budget was spent by {host_list(failures)}"
        return ""

    def obstacle(self, name: str, position: Position) -> str:
        """Why the host may not be exposed to its change now; empty if it may."""
        if holder := self.holder_of(name, position):
            return holder
        failures = self.failures_for(name, position)
        if spent := self.spent_budget(failures):
            return spent
        if self.is_cleared(position):
            return ""
        trying = self.trying_the_same(name, position)
        if len({*failures, *trying}) > self.rules.budget:
            return f"{host_list(trying)} got the same settings first, and no host is proven with them yet"
        failed = self.failed_with_the_same(name, position)
        if len({*failures, *trying, *failed}) > self.rules.budget:
            names = host_list(failed)
            return f"{names} failed with some of these settings, and no host has passed with them since"
        return ""
