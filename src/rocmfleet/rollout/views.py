"""What one look at a host shows, and where the host stands by that."""

from dataclasses import dataclass, replace
from functools import cached_property

from rocmfleet.host.records import BadKernel, Baseline, Rejection, RejectionCause, State
from rocmfleet.host.store import generations
from rocmfleet.rollout.positions import (
    KERNEL,
    PASSES,
    Position,
    Settings,
    Standing,
    difference,
    settings_of,
    suspects_among,
)
from rocmfleet.rollout.targets import Target
from rocmfleet.rollout.verdicts import is_ignored


@dataclass(frozen=True)
class Obstacles:
    """What stands in the way on a host at this moment. Each text is the end of a sentence."""

    rival: str = ""
    """Another run holds it."""
    temporary: str = ""
    """Why it cannot have its change, or the reboot for it, now."""
    permanent: str = ""
    """Why a person has to reboot it."""
    unfit_to_boot: bool = False
    gpu_holders: str = ""
    """Why its workloads cannot run now."""
    is_in_use: bool = False
    is_ailing: bool = False
    """Its driver is down, or its kernel log has a fault."""


@dataclass(frozen=True)
class Postponement:
    """A kernel that is waiting, and is no part of the target."""

    version: str
    reason: str


@dataclass(frozen=True)
class View:
    """For a host that has gone back, `has_changes` and `needs_reboot` are about the way back."""

    target: Target
    state: State
    boot_id: str
    ignored: tuple[str, ...] = ()
    """The checks that this run ignores."""
    rejection: Rejection | None = None
    is_refused: bool = False
    has_settings: bool = False
    """Its present generation is the target, even if the change to it was cut off."""
    has_changes: bool = False
    needs_reboot: bool = False
    gpus_up: bool = True
    is_sound: bool = True
    """Every check that the probe alone can make has passed."""
    obstacles: Obstacles = Obstacles()
    running: str = ""
    """The version of its kernel."""
    postponed: Postponement | None = None

    @property
    def is_kernel_waiting(self) -> bool:
        return self.target.kernel != self.running

    @property
    def former_kernel(self) -> str:
        """The kernel that it ran, if a roll-out has taken it to a new one that is not proven yet."""
        kernels = self.state["baseline"]["kernels"] if self.state["baseline"] else []
        return kernels[0] if kernels and kernels[1] == self.running == self.target.kernel else ""

    @property
    def awaits_only_kernel(self) -> bool:
        return (
            self.is_kernel_waiting
            and self.has_settings
            and not (self.can_go_back or self.state["unfinished"])
        )

    @property
    def new_kernel(self) -> Settings:
        """The kernel, as a setting, if it is part of the change."""
        is_new = self.is_kernel_waiting or self.former_kernel
        return frozenset([KERNEL + self.target.kernel] if is_new else [])

    @property
    def is_undoable(self) -> bool:
        return self.can_go_back or bool(self.former_kernel)

    @property
    def can_go_back(self) -> bool:
        return not generations.is_proven(self.state)

    @property
    def baseline(self) -> Baseline | None:
        """What a roll-out noted, if it has given the host this profile and not come to a verdict."""
        noted = self.state["baseline"]
        if noted and noted["profile"] == self.target.profile and self.is_undoable and self.has_begun:
            return noted
        return None

    @property
    def has_begun(self) -> bool:
        """Whether the host has the change. Without its GPU, a profile may come to other settings."""
        return self.has_settings or self.is_refused or not self.gpus_up

    @property
    def has_passed(self) -> bool:
        proof = self.state["proof"]
        if not proof or not self.has_settings or proof["subject"] != self.target.subject:
            return False
        return all(is_ignored(name, self.ignored) for name in proof["ignored"])

    @property
    def is_stranded(self) -> bool:
        """Our change is in effect, and the host no longer fits its profile, as when its GPU is gone."""
        return bool(self.baseline) and (self.is_refused or not self.has_settings)

    def settings_at(self, number: int) -> Settings:
        generation = self.state["generations"].get(str(number))
        return settings_of(generation["desired"] if generation else {})

    @cached_property
    def brings(self) -> Settings:
        """What is new in the change. If it has passed once and no longer does, what was new in it then."""
        if self.new_kernel and self.has_settings and not self.can_go_back:
            return self.new_kernel
        before = generations.last_proven(self.state)
        if self.has_settings and before and not self.can_go_back:
            before = self.state["generations"][str(before)]["parent"]
        return difference(self.settings_at(before), self.target.settings) | self.new_kernel

    @cached_property
    def failed_with(self) -> Settings:
        bad = self.state["bad_kernel"]
        suspects = {KERNEL + bad["version"]} if bad else set()
        for number, generation in self.state["generations"].items():
            rejection = self.state["rejected"].get(generation["key"])
            came_with_kernel = bad and bad["generation"] == int(number)
            if came_with_kernel or (rejection and rejection["cause"] != RejectionCause.ROLLBACK):
                before = self.settings_at(generation["last_proven"])
                suspects |= suspects_among(difference(before, self.settings_at(int(number))))
        if not suspects:
            return frozenset()
        return frozenset(suspects - self.settings_at(generations.last_proven(self.state)))

    @property
    def has_tried_it(self) -> bool:
        """Whether it has been the canary for these settings under another profile, and did not prove them."""
        if any(rejection.get("group") == self.target.group for rejection in self.state["rejected"].values()):
            return True
        if self.failed_with & self.brings:
            return True
        if not (self.state["baseline"] and self.can_go_back):
            return False
        good = self.settings_at(generations.last_proven(self.state))
        return not self.brings.isdisjoint(difference(good, self.settings_at(self.state["current"])))

    @cached_property
    def standing(self) -> Standing:
        if self.rejection:
            return Standing.UNDONE if self.rejection["cause"] == RejectionCause.ROLLBACK else Standing.FAILED
        if self.is_stranded:
            return Standing.OPEN
        if self.is_refused:
            return Standing.REFUSED
        if not self.has_settings or self.awaits_only_kernel:
            return Standing.RETRYING if self.has_tried_it else Standing.WAITING
        if self.has_passed:
            proof = self.state["proof"]
            is_current = proof and proof["boot"] == self.boot_id and self.is_sound
            return Standing.PROVEN if is_current and not self.needs_change else Standing.PASSED
        return Standing.STAGED if self.state["unfinished"] or self.needs_reboot else Standing.OPEN

    @property
    def needs_change(self) -> bool:
        """Whether its turn would expose it to something, rather than only check it."""
        if self.rejection or self.is_stranded:
            return False
        return self.has_changes or (self.needs_reboot and not self.obstacles.permanent)

    @property
    def has_only_drift(self) -> bool:
        """Its settings are in effect, and some file of theirs has to be put right."""
        is_whole = self.has_settings and not self.state["unfinished"] and not self.needs_reboot
        return is_whole and self.needs_change

    @property
    def needs_turn(self) -> bool:
        if self.standing == Standing.FAILED:
            return self.has_changes or self.needs_reboot
        return self.standing not in (Standing.PROVEN, Standing.UNDONE, Standing.REFUSED)

    @property
    def busy_with(self) -> str:
        """Why a turn now would get the host no further."""
        obstacles = self.obstacles
        return obstacles.rival or obstacles.temporary or ("" if self.needs_change else obstacles.gpu_holders)

    @cached_property
    def position(self) -> Position:
        target, proof = self.target, self.state["proof"]
        position = Position(
            self.standing,
            target.group,
            target.profile,
            target.checks | self.new_kernel,
            hardware=target.hardware,
            failed_with=self.failed_with,
        )
        if self.standing in PASSES and proof:
            checks = target.checks | {KERNEL + target.kernel}
            return replace(position, checks=checks, ignored=frozenset(proof["ignored"]))
        # With its GPU down, a host would seem to be of another group than the one that it was tried for.
        noted = None if self.gpus_up else self.baseline or self.rejection
        return replace(position, group=(noted and noted.get("group")) or target.group, brings=self.brings)


def rejection_of(
    state: State, target: Target, bad_kernel: BadKernel | None = None, *, gpus_up: bool
) -> Rejection | None:
    """Why the host went back from this target, or from the kernel that it still has first, if it did."""
    is_latest = (
        bad_kernel and bad_kernel["generation"] >= state["current"] and target.key not in state["rejected"]
    )
    if bad_kernel and is_latest and bad_kernel["rejection"].get("profile") == target.profile:
        return bad_kernel["rejection"]
    if target.key in state["rejected"] or gpus_up:
        return state["rejected"].get(target.key)
    return next((one for one in state["rejected"].values() if one.get("profile") == target.profile), None)
