"""Which hosts `rollback` takes back, and how far."""

from collections.abc import Mapping

from rocmfleet.host.records import RunStamp, State
from rocmfleet.host.store.bookkeeping import NO_RUN
from rocmfleet.plan.policy.rollback import last_run_of


def last_run(states: Mapping[str, State], elsewhere: RunStamp | None) -> RunStamp:
    """The latest run. `elsewhere` is one that is known to have changed a host that cannot be reached."""
    known: list[RunStamp | None] = [*map(last_run_of, states.values()), elsewhere]
    return max(filter(None, known), key=lambda run: run["time"], default=NO_RUN)


def ways_back(states: Mapping[str, State], elsewhere: RunStamp | None) -> dict[str, int]:
    """The generation for each host that the last run changed. It is the same however often this is asked."""
    last = last_run(states, elsewhere)
    runs = {name: last_run_of(state) for name, state in states.items()}
    return {name: run["before"] for name, run in runs.items() if run and run["id"] == last["id"]}
