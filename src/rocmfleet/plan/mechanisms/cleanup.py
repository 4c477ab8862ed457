"""What a host deletes once no kept generation needs it, so that the plan shows that too."""

from rocmfleet.host import paths
from rocmfleet.host.mechanisms.driver import source_folder
from rocmfleet.host.records import NewGeneration
from rocmfleet.host.store import bookkeeping, generations
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.model.results import Action, Change

WHY = " no kept generation needs it; anything in it that is not ours stays\n"


def plan(draft: Draft, entering: NewGeneration | int, *, arms_trial: bool, forgetting: bool) -> None:
    """List what goes when the host enters a generation. The host itself does the deleting."""
    state, runtimes = draft.snapshot.state, draft.snapshot.facts["runtime"]["recorded"]
    for folder in state["scratch"]:
        draft.add(Change(folder, Action.DELETE, " a run that was cut off left it\n"))
    if not (runtimes or state["drivers"]):
        return
    after, fallback = generations.copy_for_editing(state), generations.fallback_of(state)
    if arms_trial and fallback is None:
        fallback = state["current"]
    bookkeeping.move(after, entering)
    generations.prune(after, fallback)
    if forgetting:
        generations.forget(after, fallback)
    is_needed = {
        f"{paths.RUNTIMES}/{name}": name in generations.names_in_use(after, "runtime") for name in runtimes
    }
    for name in state["drivers"]:
        is_needed[source_folder(name)] = name in generations.names_in_use(after, "driver")
    for path in is_needed:
        if not is_needed[path]:
            draft.add(Change(path, Action.DELETE, WHY))
        elif forgetting:
            draft.note(f"{path} is deleted once the next boot has been confirmed.")
