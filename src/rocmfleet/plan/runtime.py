"""The mechanism for patched runtimes."""

import json

from rocmfleet.host import paths
from rocmfleet.plan import render, wheels
from rocmfleet.plan.desired import Desired, Runtime
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.results import Change, step


def plan_prefix(draft: Draft, runtime: Runtime, *, offered: bool) -> bool:
    """Plan the upload of a missing or altered runtime, and say whether there is one."""
    condition = draft.ask("runtime " + runtime.name)
    if condition in (None, "intact"):
        return False
    prefix = f"{paths.RUNTIMES}/{runtime.name}"
    if not offered:
        draft.refuse(f"That generation's runtime, {prefix}, is {condition}.", "Apply its profile again.")
        return False
    if not draft.can_write(paths.RUNTIMES):
        return False
    listing = json.loads(draft.ask("archive " + runtime.sha256) or "{}")
    space = listing.get("space", 0)
    if space and (free := draft.ask("space " + paths.RUNTIMES)) and int(free) < space:
        draft.refuse(
            f"{paths.RUNTIMES} has {int(free) >> 20} MiB free and needs {(space >> 20) + 1} MiB.",
            "Free some space there.",
        )
    install = step("runtime.install", name=runtime.name, sha256=runtime.sha256, space=space)
    diff = f"+sha256 {runtime.sha256}\n"
    if condition != "absent":
        diff += f" somebody has {condition}; whatever is replaced is kept in {paths.ORIGINALS}\n"
    draft.changes.append(Change(prefix, "upload", diff, install, first=True))
    return True


def plan(draft: Draft, desired: Desired, rocm: str, *, offered: bool) -> bool:
    """Say whether this plan changes which runtime is active."""
    snapshot, runtime = draft.snapshot, desired.runtime
    link = snapshot["runtime-link"]
    active = link.removeprefix(paths.RUNTIMES + "/") if link.startswith(paths.RUNTIMES + "/") else None
    name = runtime.name if runtime else None
    if runtime and link and not active:
        draft.refuse(
            f"{paths.RUNTIME} exists, and is not ours.",
            "Move it away; you can pack it as the runtime's archive.",
        )
    uploading = bool(runtime and plan_prefix(draft, runtime, offered=offered))
    wheels.plan_restores(draft, desired)
    if name and name == active and snapshot["runtime-additions"]:
        added = ", ".join(snapshot["runtime-additions"].split("\n"))
        draft.warn(
            f"{paths.RUNTIME} holds files that are not of its archive: {added}.", "Move them out of it."
        )
    if active != name and draft.can_write(paths.RUNTIME, deleting=not name):
        if name:
            # It may need libraries that only arrive with this change's packages.
            early = not any(change.target == "packages" for change in draft.changes)
            draft.changes.append(
                Change(paths.RUNTIME, "", step=step("runtime.require_fit", name=name, rocm=rocm), first=early)
            )
        diff = "".join(
            f"{sign}{paths.RUNTIME} -> {paths.RUNTIMES}/{one}\n"
            for sign, one in zip("-+", (active, name), strict=True)
            if one
        )
        do, undo = (step("runtime.switch", "ldconfig", name=one) for one in (name, active))
        draft.changes.append(Change(paths.RUNTIME, "link" if name else "delete", diff, do, undo, login=True))
    draft.own(paths.LINKER, render.linker(desired), "ldconfig", login=True)
    draft.own(paths.LINKER_FIRST, render.linker_first(desired), "ldconfig", login=True)
    draft.follow_up(
        "ldconfig", stale=bool(runtime) and (uploading or not snapshot["runtime-cached"]), login=True
    )
    return active != name
