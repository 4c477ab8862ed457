"""What a host deletes once no kept generation needs it, so that the plan shows that too."""

from collections.abc import Mapping
from typing import Any

from rocmfleet.host import generations, paths
from rocmfleet.plan import trial
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.results import Change

WHY = " no kept generation needs it; anything in it that is not ours stays\n"


def plan(draft: Draft, generation: Mapping[str, Any], *, forgetting: bool) -> None:
    """`generation` is the one that the host is about to enter. The host itself does the deleting."""
    snapshot, state = draft.snapshot, draft.snapshot.state
    trees = {("runtime", name): f"{paths.RUNTIMES}/{name}" for name in snapshot["recorded-runtimes"].split()}
    trees |= {("driver", name): f"/usr/src/{paths.DKMS_NAME}-{name}" for name in state["drivers"]}
    for folder in state["scratch"]:
        draft.changes.append(Change(folder, "delete", " a run that was cut off left it\n"))
    if not trees:
        return
    after = {**generations.record_of(state), "trial": state["trial"]}
    if not state["trial"] and any(change.target == trial.TRIAL for change in draft.changes):
        after["trial"] = {"good": state["current"]}
    generations.enter(after, dict(generation))
    if forgetting:
        generations.forget(after)
    for (part, name), path in trees.items():
        if name not in generations.names_in_use(after, part):
            draft.changes.append(Change(path, "delete", WHY))
        elif forgetting:
            draft.note(f"{path} is deleted once the next boot has been confirmed.")
