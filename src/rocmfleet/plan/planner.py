"""One comparison, from which the diff, the apply, the status and the re-check all come."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rocmfleet.host import paths
from rocmfleet.plan import (
    access,
    adoption,
    boot,
    cleanup,
    driver,
    effect,
    environment,
    images,
    libraries,
    ownership,
    rollback,
    runtime,
    trial,
    wheels,
)
from rocmfleet.plan.desire import desire
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.goals import Apply, Goal, Remove, Rollback
from rocmfleet.plan.results import Change, Check, Finding
from rocmfleet.plan.snapshot import Snapshot
from rocmfleet.profile.model import Profile, digest


@dataclass(frozen=True)
class Plan:
    goal: Goal
    snapshot: Snapshot
    findings: tuple[Finding, ...]
    questions: tuple[str, ...]
    held: str = ""
    """`refused`, `rolled-back` or `deferred`: nothing at all may be done."""
    desired: Desired = field(default_factory=Desired)
    key: str = ""
    """Names the pair of profile and desired state, which is what a rollback rejects."""
    steps: tuple[Change, ...] = ()
    checks: tuple[Check, ...] = ()
    reboot: bool = False
    blacklists: tuple[str, ...] = ()
    images: dict[str, Any] = field(default_factory=dict)
    boot_change: dict[str, list[str]] = field(default_factory=dict)

    @property
    def changes(self) -> list[Change]:
        """The steps that a person cares about, in the order in which they run."""
        return sorted((step for step in self.steps if step.action), key=lambda step: not step.first)

    @property
    def applied(self) -> bool:
        """The host has taken this generation, so any difference is drift."""
        state, generation = self.snapshot.state, self.snapshot.generation
        if state["unfinished"]:
            return False
        if isinstance(self.goal, Rollback) and self.goal.to == state["current"]:
            return True  # Even if some of it was left out.
        return bool((generation["desired"] if generation else {}) == self.desired.data)

    @property
    def has_work(self) -> bool:
        """Changes, or only notes for the host to keep."""
        generation = self.snapshot.generation
        relabelled = isinstance(self.goal, Apply) and generation is not None and generation["key"] != self.key
        return not self.held and bool(self.steps or self.images or relabelled)


def generation_entry(goal: Goal, snapshot: Snapshot, desired: Desired, key: str) -> dict[str, Any]:
    """The generation that the host enters: a new one, or a kept one by its number."""
    if isinstance(goal, Apply) and (desired.data or snapshot.state["current"]):
        return {"key": key, "desired": desired.data, "profile": dict(goal.profile.data)}
    return {"number": goal.to if isinstance(goal, Rollback) else 0}


def accepted_risks(goal: Goal, snapshot: Snapshot) -> Sequence[str]:
    if isinstance(goal, Apply):
        return goal.profile.accept_risk
    if isinstance(goal, Rollback) and goal.to:
        return list(snapshot.state["generations"][str(goal.to)]["profile"].get("accept_risk", ()))
    return ()


def plan_packages(draft: Draft, desired: Desired, profile: Profile | None) -> bool:
    """Plan the packages, the kernel module and access to the GPU. Say whether the module changes."""
    people = access.survey(draft, desired)
    if not people.gids:
        access.plan(draft, desired, people)  # While setfacl is still installed.
    new_driver = driver.plan(draft, desired, profile.driver if profile else None, access.tools(draft, people))
    if people.gids:
        access.plan(draft, desired, people)
    return new_driver


def converge(draft: Draft, goal: Goal, desired: Desired, key: str, harmful_lines: set[str]) -> Plan:
    """The order is such that a host cut off after any step still boots."""
    profile = goal.profile if isinstance(goal, Apply) else None
    new_driver = plan_packages(draft, desired, profile)
    rocm = desired.rocm or draft.snapshot.rocm
    new_runtime = runtime.plan(draft, desired, rocm.version if rocm else "", offered=profile is not None)
    remaining = adoption.plan(draft, desired, harmful_lines)
    environment.plan(draft, desired, remaining, accepted_risks(goal, draft.snapshot))
    wheels.plan_links(draft, desired, switching=new_runtime)
    boot.plan_options(draft, desired, new_driver=new_driver)
    learnt = images.plan(draft, new_driver=new_driver)
    takes_arguments = boot.plan_arguments(draft, desired)
    if (draft.changes_boot or learnt) and not new_driver:
        boot.validate(draft, desired)
    outlook = effect.foresee(draft, desired, remaining, new_driver=new_driver)
    if draft.changes_boot:
        images.check_room(draft, trial.plan(draft, desired, outlook.dropped, new_driver=new_driver))
    reboot = effect.check(draft, desired, outlook, arguments=takes_arguments)
    blacklists = adoption.blacklists(draft, desired, remaining)
    if profile:
        adoption.stray_variables(draft, desired, remaining)
        libraries.check(draft, desired)
    entry = generation_entry(goal, draft.snapshot, desired, key)
    cleanup.plan(draft, entry, forgetting=isinstance(goal, Remove))
    if draft.changes and (obstacle := ownership.write_obstacle(draft.snapshot, paths.STATE)):
        draft.refuse(*obstacle)
    bare = without_steps(draft, goal, desired, key)
    return (
        bare
        if draft.held
        else with_record(
            replace(
                bare,
                steps=tuple(draft.changes),
                checks=tuple(draft.checks),
                reboot=reboot,
                blacklists=tuple(blacklists),
                images=learnt,
                boot_change={"dropped": outlook.dropped, "reasons": outlook.reasons}
                if draft.changes_boot
                else {},
            )
        )
    )


def without_steps(draft: Draft, goal: Goal, desired: Desired, key: str) -> Plan:
    findings = tuple(dict.fromkeys(draft.findings))
    return Plan(goal, draft.snapshot, findings, tuple(draft.questions), draft.held, desired, key)


def with_record(plan: Plan) -> Plan:
    """Where no file differs, the host's own record may still have to change."""
    state = plan.snapshot.state
    moved = isinstance(plan.goal, Rollback) and plan.goal.to != state["current"]
    forgetting = isinstance(plan.goal, Remove) and (
        state["current"] or (state["generations"] and not state["trial"])
    )
    if not plan.changes and (not plan.applied or moved or forgetting):
        return replace(
            plan, steps=(Change(paths.STATE, "update", " the host's record of its generations\n"),)
        )
    return plan


def plan(goal: Goal, snapshot: Snapshot) -> Plan:
    draft, state = Draft(snapshot, going_back=not isinstance(goal, Apply)), snapshot.state
    desired, key, harmful_lines = Desired(), "", set[str]()
    if isinstance(goal, Apply):
        desired = desire(draft, goal.profile, goal.catalogue)
        key = digest([goal.profile.digest, desired.data])[:24]
        if key in state["rejected"] and not goal.retry and not draft.questions:
            message = f"The host has had this profile before, and {state['rejected'][key]}."
            draft.refuse(message, "Change the profile, or give --retry.", "rolled-back")
    elif isinstance(goal, Rollback):
        goal = replace(goal, to=rollback.earlier_generation(draft, goal))
        desired, harmful_lines = rollback.review(draft, goal)
    if state["fallback"] and draft.held != "rolled-back":
        draft.note(
            "The trial boot of generation {generation} failed, and the host went back: {why}.".format(
                **state["fallback"]
            )
        )
    if why := state["trial"].get("why"):
        draft.warn(
            f"This trial boot has failed: {why}.",
            "The host goes back to its last good settings once nobody is logged in.",
        )
    if draft.held or draft.questions:
        return without_steps(draft, goal, desired, key)
    return converge(draft, goal, desired, key, harmful_lines)
