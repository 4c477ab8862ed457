"""Keeping a checkout that is behind from undoing what a colleague has done."""

from rocmfleet.plan.draft import Draft
from rocmfleet.plan.model.artifacts import Artifacts
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.goals import Apply


def check(draft: Draft, goal: Apply, desired: Desired) -> bool:
    """Say whether `desired` would replace settings from a commit that the checkout lacks."""
    generation, history = draft.snapshot.generation, draft.snapshot.state["history"]
    if draft.blocked or draft.questions or not generation or not generation["commit"]:
        return False
    commit = generation["commit"]
    if (
        generation["desired"] == desired.data
        or draft.ask_artifacts(Artifacts.has_commit, commit) is not False
    ):
        return False
    who = next((f", by {entry['who']}" for entry in history if entry["commit"] == commit), "")
    message = (
        f"This would undo a colleague's change: the host has its settings from commit {commit[:10]}{who}, "
        "and this checkout lacks that commit."
    )
    if goal.overwrite:
        draft.warn(message, "Pull it first, unless that is what you want.")
    else:
        draft.refuse(
            message, "Pull it first. To undo it, give --overwrite (to pyinfra, --data overwrite=true)."
        )
    return True
