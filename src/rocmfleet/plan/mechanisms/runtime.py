"""The mechanism for patched runtimes: a prefix for each, a link to the active one, and the linker's path."""

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import runtime as on_host
from rocmfleet.host.probe import software
from rocmfleet.host.probe.records import RuntimeCondition
from rocmfleet.host.records import Trigger
from rocmfleet.host.system import files
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.managed_files import managed
from rocmfleet.plan.model.artifacts import Artifacts
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.desired import Desired, Runtime
from rocmfleet.plan.model.results import Action, Change


def condition_of(draft: Draft, name: str) -> RuntimeCondition | None:
    facts = draft.snapshot.facts["runtime"]
    return facts["condition"] if name == facts["active"] else draft.ask(software.runtime_condition, name)


def plan_prefix(draft: Draft, runtime: Runtime, *, offered: bool) -> bool:
    """Plan the upload of a missing or altered runtime, and say whether there is one."""
    condition = condition_of(draft, runtime.name)
    if condition is None or (condition["is_present"] and not condition["altered"]):
        return False
    prefix = f"{paths.RUNTIMES}/{runtime.name}"
    if not offered:
        trouble = f"altered {condition['altered']}" if condition["is_present"] else "absent"
        draft.refuse(f"That generation's runtime, {prefix}, is {trouble}.", "Apply its profile again.")
        return False
    if not draft.can_write(paths.RUNTIMES):
        return False
    listing = draft.ask_artifacts(Artifacts.listing, runtime.sha256)
    space = listing.space if listing else 0
    free = draft.ask(files.free_bytes, paths.RUNTIMES) if space else None
    if free is not None and free < space:
        draft.refuse(
            f"{paths.RUNTIMES} has {free >> 20} MiB free and needs {(space >> 20) + 1} MiB.",
            "Free some space there.",
        )
    diff = f"+sha256 {runtime.sha256}\n"
    if condition["is_present"]:
        diff += f" somebody has altered {condition['altered']};"
        diff += f" whatever is replaced is kept in {paths.ORIGINALS}\n"
    install = step(on_host.install, runtime.name, runtime.sha256, space)
    draft.add(Change(prefix, Action.UPLOAD, diff, install, first=True))
    return True


def plan_switch(
    draft: Draft, desired: Desired, active: str | None, name: str | None, *, new_packages: bool
) -> None:
    diff = f"-{paths.RUNTIME} -> {paths.RUNTIMES}/{active}\n" if active else ""
    if name:
        diff += f"+{paths.RUNTIME} -> {paths.RUNTIMES}/{name}\n"
        rocm = desired.rocm.version if desired.rocm else draft.snapshot.rocm_version
        # It may need libraries that only arrive with this change's packages.
        draft.add(
            Change(
                paths.RUNTIME,
                Action.CHECK,
                step=step(on_host.require_fit, name, rocm),
                first=not new_packages,
            )
        )
    switch = step(on_host.switch, name).triggering(Trigger.LDCONFIG)
    undo = step(on_host.switch, active).triggering(Trigger.LDCONFIG)
    draft.add(Change(paths.RUNTIME, Action.LINK if name else Action.DELETE, diff, switch, undo, login=True))


def plan(draft: Draft, desired: Desired, *, offered: bool, new_packages: bool) -> bool:
    """Plan the runtime, and say whether the active one changes. A way back is `offered` no archive."""
    facts, runtime = draft.snapshot.facts["runtime"], desired.runtime
    active, name = facts["active"] or None, runtime.name if runtime else None
    if runtime and facts["is_occupied"]:
        draft.refuse(
            f"{paths.RUNTIME} exists, and is not ours.",
            "Move it away; you can pack it as the runtime's archive.",
        )
    is_uploading = runtime is not None and plan_prefix(draft, runtime, offered=offered)
    if name == active and facts["condition"] and facts["condition"]["additions"]:
        added = ", ".join(facts["condition"]["additions"])
        draft.warn(
            f"{paths.RUNTIME} holds files that are not of its archive: {added}.", "Move them out of it."
        )
    if name != active and draft.can_write(paths.RUNTIME, deleting=not name):
        plan_switch(draft, desired, active, name, new_packages=new_packages)
    folders, include = (runtime.library_path, [f"include {paths.LINKER}"]) if runtime else ([], [])
    draft.own(paths.LINKER, managed(folders), Trigger.LDCONFIG, login=True)
    draft.own(paths.LINKER_FIRST, managed(include), Trigger.LDCONFIG, login=True)
    is_cache_stale = runtime is not None and (is_uploading or not facts["is_cached"])
    draft.fire(Trigger.LDCONFIG, stale=is_cache_stale, login=True)
    return name != active
