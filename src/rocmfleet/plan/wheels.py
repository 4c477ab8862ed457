"""The mechanism for Python environments whose PyTorch must use the patched runtime.

They belong to users. Trouble in one refuses that step alone, and the host takes the others.
"""

import json

from rocmfleet.host import paths
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.results import Change, step


def plan_restores(draft: Draft, desired: Desired) -> None:
    """Give their own libraries back to the environments that are no longer wanted."""
    wanted = desired.pythons if desired.runtime else []
    recorded = draft.snapshot.state["wheels"]
    for path in (path for path in recorded if path not in wanted):
        answer = json.loads(draft.ask("wheel-places " + path) or '{"places": []}')
        places = [one for one in answer.get("places", ()) if one == path or one not in (*wanted, *recorded)]
        diff = "".join(f" PyTorch in {place} gets its own runtime back\n" for place in places)
        if answer.get("unlinked"):
            diff = " no link of ours is left there, so it is only forgotten\n"
        elif not places and not draft.questions:
            diff = " it is forgotten\n"
            trouble = (
                answer["trouble"][0] if "trouble" in answer else f"{path} is no longer a PyTorch of ours."
            )
            draft.warn(
                f"{trouble} If it has been moved, it keeps the patched runtime.",
                "Its owner gets the wheel's own runtime back by reinstalling torch.",
            )
        restore = step("wheels.restore", environment=path, places=places)
        undo = step("wheels.redirect", environment=path, patched=True)
        draft.changes.append(Change(path, "restore", diff, restore, undo, optional=True))


def plan_links(draft: Draft, desired: Desired, *, switching: bool) -> None:
    """Make each wanted environment use the runtime. `switching` means that this plan changes which it is."""
    if not desired.runtime:
        if desired.pythons:
            draft.warn("`pythons` is without effect: the profile has no runtime.")
        return
    for path in desired.pythons:
        answer = json.loads(draft.ask("wheel " + path) or "null")
        if answer is None:
            continue
        if "trouble" in answer:
            message, hint = answer["trouble"]
            draft.refuse_step(f"{path} was left as it is. {message}", hint)
        elif not answer["bundles"]:
            draft.warn(
                f"{path} has no PyTorch that carries its own runtime.", "Check the path under `pythons`."
            )
        elif answer["stale"] or switching:
            known = path in draft.snapshot.state["wheels"]
            do, undo = (step("wheels.redirect", environment=path, patched=one) for one in (True, known))
            listed = ", ".join(answer["stale"]) or "its bundled libraries"
            diff = f"+{listed} -> a copy from {paths.RUNTIME}\n"
            draft.changes.append(Change(path, "link", diff, do, undo, optional=True))
