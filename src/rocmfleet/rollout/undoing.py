"""Which hosts `rollback` takes back, and how far."""

from collections.abc import Mapping

from rocmfleet.host.records import RunStamp, State
from rocmfleet.plan.policy.rollback import last_run_of


def ways_back(states: Mapping[str, State], elsewhere: RunStamp | None) -> dict[str, int]:
    """The generation for each host that the last run changed. It is the same however often this is asked.

    `elsewhere` is a run that is known to have changed a host that cannot be reached.
    """
    runs = {name: run for name, state in states.items() if (run := last_run_of(state))}
    known: list[RunStamp] = [*runs.values(), *filter(None, [elsewhere])]
    if not known:
        return {}
    last = max(known, key=lambda run: run["time"])
    return {name: run["before"] for name, run in runs.items() if run["id"] == last["id"]}
