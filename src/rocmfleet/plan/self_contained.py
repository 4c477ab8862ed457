"""Mechanisms that take one key of a profile, and that no other mechanism needs to know about.

Every key that `profile/resolve.py` does not read comes here, so none can be accepted and then ignored.
"""

from typing import Any, Protocol

from rocmfleet.host.store import state as store
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.mechanisms import holds, power_cap
from rocmfleet.plan.model.calls import Question
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.profile.model import Profile


class Mechanism(Protocol):
    def derive(self, value: Any, profile: Profile) -> Any:
        """What a generation stores for the key's value, as JSON data."""

    def plan(self, draft: Draft, wanted: Any | None) -> None:
        """Make the host match what `derive` gave. With None, take away what the mechanism has done."""

    def likely_questions(self, snapshot: Snapshot) -> list[Question[Any]]:
        """What `status --save` asks, so that `plan --from` can preview the key."""


# By the profile's key, in the order in which they run.
MECHANISMS: dict[str, Mechanism] = {"power_cap": power_cap, "hold": holds}


def derive(profile: Profile) -> dict[str, Any]:
    return {key: MECHANISMS[key].derive(value, profile) for key, value in profile.other_keys.items() if value}


def plan(draft: Draft, desired: Desired) -> None:
    for key, mechanism in MECHANISMS.items():
        mechanism.plan(draft, desired.others.get(key))


def require_known(snapshot: Snapshot) -> None:
    """Refuse a host that has a setting which this release could neither keep up nor take away."""
    stored = {key for kept in snapshot.state["generations"].values() for key in kept["desired"]}
    unknown = sorted(stored.union(snapshot.state["notes"]) - {*Desired.field_names(), *MECHANISMS})
    if unknown:
        raise store.too_new(f"it has the setting `{unknown[0]}`, which this release does not know")
