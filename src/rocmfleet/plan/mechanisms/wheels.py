"""The mechanism for Python environments whose PyTorch must use the patched runtime.

They belong to users. Trouble in one refuses that step alone, and the host takes the others.
"""

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import wheels as on_host
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.results import Action, Change


def plan_restore(draft: Draft, path: str, others: list[str]) -> None:
    """Give one environment its own libraries back, wherever it is now. `others` are planned by themselves."""
    whereabouts = draft.ask(on_host.locate, path)
    places = (
        [place for place in whereabouts["places"] if place == path or place not in others]
        if whereabouts
        else []
    )
    diff = "".join(f" PyTorch in {place} gets its own runtime back\n" for place in places)
    if whereabouts and not whereabouts["has_links"]:
        diff = " no link of ours is left there, so it is only forgotten\n"
    elif whereabouts and not places:
        diff, error = " it is forgotten\n", whereabouts["trouble"]
        trouble = error["message"] if error else f"{path} is no longer a PyTorch of ours."
        draft.warn(
            f"{trouble} If it has been moved, it keeps the patched runtime.",
            "Its owner gets the wheel's own runtime back by reinstalling torch.",
        )
    restore, undo = step(on_host.restore, path, places), step(on_host.redirect, path, patched=True)
    draft.add(Change(path, Action.RESTORE, diff, restore, undo, optional=True))


def plan_restores(draft: Draft, desired: Desired) -> None:
    """Give their own libraries back to the environments that are no longer wanted."""
    wanted = desired.pythons if desired.runtime else []
    recorded = draft.snapshot.state["wheels"]
    for path in recorded:
        if path not in wanted:
            plan_restore(draft, path, [*wanted, *recorded])


def plan_links(draft: Draft, desired: Desired, *, switching: bool) -> None:
    """Make each wanted environment use the runtime. `switching` means that this plan changes which it is."""
    if not desired.runtime:
        if desired.pythons:
            draft.warn("`pythons` is without effect: the profile has no runtime.")
        return
    for path in desired.pythons:
        survey = draft.ask(on_host.survey, path)
        if survey is None:
            continue
        if trouble := survey["trouble"]:
            draft.refuse_step(f"{path} was left as it is. {trouble['message']}", trouble["hint"])
        elif not survey["has_bundle"]:
            draft.warn(
                f"{path} has no PyTorch that carries its own runtime.", "Check the path under `pythons`."
            )
        elif survey["stale"] or switching:
            link = step(on_host.redirect, path, patched=True)
            undo = step(on_host.redirect, path, patched=path in draft.snapshot.state["wheels"])
            diff = (
                f"+{', '.join(survey['stale']) or 'its bundled libraries'} -> a copy from {paths.RUNTIME}\n"
            )
            draft.add(Change(path, Action.LINK, diff, link, undo, optional=True))
