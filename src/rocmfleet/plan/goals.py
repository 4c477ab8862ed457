"""What a host can be asked to become."""

from collections.abc import Mapping
from dataclasses import dataclass

from rocmfleet.fixes.fix import Fix
from rocmfleet.profile.model import Profile


@dataclass(frozen=True)
class Apply:
    profile: Profile
    catalogue: Mapping[str, Fix]
    retry: bool = False


@dataclass(frozen=True)
class Rollback:
    to: int | None = None
    """A kept generation; by default the one that the present one replaced."""
    why: str = "it was rolled back"


@dataclass(frozen=True)
class Remove:
    pass


Goal = Apply | Rollback | Remove
