"""What a host can be asked to become."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from rocmfleet.fixes.fix import Fix
from rocmfleet.host.records import BadKernel, Rejection, RejectionCause
from rocmfleet.profile.model import Profile


class WaitingKernel(Enum):
    """What a plan makes of a kernel that boots next, and is not the one that is running."""

    REPORT = auto()
    """The host is said to need a reboot."""
    POSTPONE = auto()
    """The profile is proven on the running kernel."""
    TRY = auto()
    """It gets a trial boot."""
    RETRY = auto()
    """It does so even if the host has failed with it."""


@dataclass(frozen=True)
class Apply:
    profile: Profile
    catalogue: Mapping[str, Fix]
    retry: bool = False
    overwrite: bool = True
    """A change from a commit that the checkout lacks may be undone. The plan then only warns of it."""
    kernel: WaitingKernel = WaitingKernel.REPORT


def by_hand() -> Rejection:
    return {"cause": RejectionCause.ROLLBACK, "message": "it was rolled back"}


@dataclass(frozen=True)
class Rollback:
    to: int | None = None
    """A kept generation; by default the one that the present one replaced."""
    rejection: Rejection = field(default_factory=by_hand)
    """What the host notes of the generations that it goes back from."""
    catalogue: Mapping[str, Fix] = field(default_factory=dict)
    """What the generation's settings are judged by, against the hardware that is there now."""
    as_stored: bool = False
    """Only to compare the host with that generation, so nothing of it is left out."""
    bad_kernel: BadKernel | None = None
    """The host goes back from this kernel too. That takes the blame, so no generation is rejected."""


@dataclass(frozen=True)
class Remove:
    pass


Goal = Apply | Rollback | Remove
