"""The mechanism for patched runtimes, and for the Python environments that must use them."""

import json

from rocmfleet.host import paths
from rocmfleet.plan import render
from rocmfleet.plan.desired import Desired, Runtime
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.results import Change, step


def plan_prefix(draft: Draft, runtime: Runtime, *, offered: bool) -> bool:
    """Say whether it is uploaded."""
    condition = draft.ask("runtime " + runtime.name)
    if condition in (None, "intact"):
        return False
    prefix = f"{paths.RUNTIMES}/{runtime.name}"
    if not offered:
        draft.refuse(f"That generation's runtime, {prefix}, is {condition}.", "Apply its profile again.")
        return False
    listing = json.loads(draft.ask("archive " + runtime.sha256) or "{}")
    install = step("runtime.install", name=runtime.name, sha256=runtime.sha256, space=listing.get("space", 0))
    diff = f"+sha256 {runtime.sha256}\n" + ("" if condition == "absent" else f" it was {condition}\n")
    draft.changes.append(Change(prefix, "upload", diff, install, first=True))
    return True


def plan_wheels(draft: Draft, desired: Desired, *, switching: bool) -> None:
    for path in draft.snapshot.state["wheels"]:
        if path not in desired.pythons or not desired.runtime:
            do, undo = (step("wheels.redirect", environment=path, patched=one) for one in (False, True))
            draft.changes.append(Change(path, "restore", " PyTorch gets its own runtime back\n", do, undo))
    for path in desired.pythons if desired.runtime else ():
        found = json.loads(draft.ask("wheel " + path) or "null")
        if found and not found["bundles"]:
            draft.warn(
                f"{path} has no PyTorch that carries its own runtime.", "Check the path under `pythons`."
            )
        elif found and (found["stale"] or switching):
            known = path in draft.snapshot.state["wheels"]
            do, undo = (step("wheels.redirect", environment=path, patched=one) for one in (True, known))
            listed = ", ".join(found["stale"]) or "its bundled libraries"
            draft.changes.append(Change(path, "link", f"+{listed} -> {paths.RUNTIME}\n", do, undo))


def plan(draft: Draft, desired: Desired, rocm: str, *, offered: bool) -> None:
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
    if not runtime:
        plan_wheels(draft, desired, switching=False)  # Before their links dangle.
    if active != name or uploading:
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
        draft.changes.append(Change(paths.RUNTIME, "link" if name else "delete", diff, do, undo))
    draft.own(paths.LINKER, render.linker(desired), "ldconfig")
    draft.own(paths.LINKER_FIRST, render.linker_first(desired), "ldconfig")
    draft.follow_up("ldconfig", stale=bool(runtime) and not snapshot["runtime-cached"])
    if runtime:
        plan_wheels(draft, desired, switching=active != name)
    elif desired.pythons and not draft.questions:
        draft.warn("`pythons` is without effect: the profile has no runtime.")
