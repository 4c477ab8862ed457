"""Where a host stands with a change. This much is remembered of a host while it is switched off."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rocmfleet.host.records import Label
from rocmfleet.host.store.bookkeeping import BOOT_PARTS
from rocmfleet.profile.model import digest

# These say whom and what the settings are for on one host, and do not set a group apart.
PER_HOST = ("adopt", "users", "pythons")
# A new kernel counts as a setting, and as a check that only a host which runs it can pass.
KERNEL = "kernel="
Settings = frozenset[str]
"""Each is `name=hash of its value`, or `name=` for one that is taken away."""


class Standing(Label):
    WAITING = "waiting"
    """It does not have the change."""
    RETRYING = "retrying"
    """It does not have the change, and has had the same settings under another profile without passing."""
    STAGED = "staged"
    """It has the change on disk, and needs its turn: to finish it, to reboot, or to go back."""
    OPEN = "open"
    """The change is in effect, and the host has not passed with it."""
    SUSPECT = "suspect"
    """As OPEN, and a check that passed before the change no longer does so reliably."""
    PASSED = "passed"
    """It has passed with the change, but has been rebooted or altered since."""
    PROVEN = "proven"
    FAILED = "failed"
    """It failed with the change, and went back."""
    BROKEN = "broken"
    """Its turn ended in an error, or it failed and could not go back."""
    LOST = "lost"
    """It was rebooted, and has not been seen since."""
    UNDONE = "undone"
    """An administrator rolled the change back."""
    REFUSED = "refused"
    """It will not take its profile."""


FAILURES = (Standing.FAILED, Standing.BROKEN, Standing.LOST)
PASSES = (Standing.PASSED, Standing.PROVEN)


@dataclass(frozen=True)
class Position:
    standing: Standing
    group: str
    """Names the hardware and the settings that take effect."""
    profile: str
    checks: frozenset[str] = frozenset()
    """Names each workload and command that its profile chooses."""
    ignored: frozenset[str] = frozenset()
    """The checks that it did not pass, if it counts as having passed without them."""
    brings: Settings = frozenset()
    """How the change differs from the host's last proven generation."""
    hardware: str = ""
    failed_with: Settings = frozenset()
    """The suspects of each change that it went back from, less those that it has passed with since."""

    def concerns(self, other: "Position") -> bool:
        """Whether the other host is to get what this one got, or any of its suspects."""
        if other.group == self.group or other.profile == self.profile:
            return True
        return not suspects_among(self.brings).isdisjoint(other.brings)


def suspects_among(brought: Settings) -> Settings:
    """What is most likely to blame if a host fails with a change: the boot settings, if any changed."""
    of_the_boot = frozenset(setting for setting in brought if setting.startswith((*BOOT_PARTS, KERNEL)))
    shared = frozenset(setting for setting in brought if not setting.startswith(PER_HOST))
    return of_the_boot or shared or brought


def flattened(node: Any, path: str) -> Iterator[str]:
    if isinstance(node, Mapping):
        for key, value in node.items():
            yield from flattened(value, f"{path}.{key}" if path else key)
    elif isinstance(node, list):
        for item in node:
            yield from flattened(item, f"{path}.{str(item).partition('=')[0]}")
    else:
        yield f"{path}={digest(node)[:8]}"


def settings_of(desired: Mapping[str, Any]) -> Settings:
    """The settings of a generation, as it is stored."""
    return frozenset(flattened(desired, ""))


def names_of(settings: Settings) -> set[str]:
    return {setting.rpartition("=")[0] for setting in settings}


def difference(before: Settings, after: Settings) -> Settings:
    return (after - before) | {f"{name}=" for name in names_of(before) - names_of(after)}
