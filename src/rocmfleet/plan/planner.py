"""One comparison, from which the diff, the apply, the status and the re-check all come."""

from dataclasses import dataclass, field, replace
from typing import Any

from rocmfleet.host import paths
from rocmfleet.plan import (
    access,
    adoption,
    boot,
    driver,
    effect,
    environment,
    images,
    libraries,
    render,
    runtime,
    trial,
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
        stored = self.snapshot.generation["desired"] if self.snapshot.generation else {}
        return stored == self.desired.data and not self.snapshot.state["unfinished"]

    @property
    def has_work(self) -> bool:
        """Changes, or only notes for the host to keep."""
        generation = self.snapshot.generation
        relabelled = isinstance(self.goal, Apply) and generation is not None and generation["key"] != self.key
        return not self.held and bool(self.steps or self.images or relabelled)


def earlier_generation(draft: Draft, goal: Rollback) -> int:
    state, generation = draft.snapshot.state, draft.snapshot.generation
    if goal.to is not None:
        number = goal.to
    elif state["unfinished"] and state["history"][-1]["what"].startswith("rollback"):
        number = state["current"]  # An interrupted rollback is finished, not repeated.
    elif generation is None:
        draft.refuse("There is nothing to roll back: the host is as it was found.")
        return 0
    else:
        number = generation["parent"]
    if number and str(number) not in state["generations"]:
        kept = ", ".join(["0", *sorted(state["generations"], key=int)])
        draft.refuse(f"The host does not have generation {number}; it keeps {kept}.", "Choose one with --to.")
        return 0
    return int(number)


def plan_software(draft: Draft, desired: Desired, profile: Profile | None) -> bool:
    """Say whether the kernel module changes."""
    coming = desired.rocm or draft.snapshot.rocm
    people = access.survey(draft, desired)
    if not people.gids:
        access.plan(draft, desired, people)  # While setfacl is still installed.
    new_driver = driver.plan(draft, desired, profile.driver if profile else None, access.tools(draft, people))
    if people.gids:
        access.plan(draft, desired, people)
    runtime.plan(draft, desired, coming.version if coming else "", offered=profile is not None)
    return new_driver


def converge(draft: Draft, goal: Goal, desired: Desired, key: str) -> Plan:
    """The order is such that a host cut off after any step still boots."""
    profile = goal.profile if isinstance(goal, Apply) else None
    new_driver = plan_software(draft, desired, profile)
    remaining = adoption.plan(draft, desired)
    environment.plan(draft, desired, remaining)
    boot.plan_options(draft, desired, new_driver=new_driver)
    learnt = images.plan(draft, render.modprobe(desired), new_driver=new_driver)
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
    draft, state = Draft(snapshot), snapshot.state
    desired, key = Desired(), ""
    if isinstance(goal, Apply):
        desired = desire(draft, goal.profile, goal.catalogue)
        key = digest([goal.profile.digest, desired.data])[:24]
        if key in state["rejected"] and not goal.retry and not draft.questions:
            message = f"The host has had this profile before, and {state['rejected'][key]}."
            draft.refuse(message, "Change the profile, or give --retry.", "rolled-back")
    elif isinstance(goal, Rollback):
        goal = replace(goal, to=earlier_generation(draft, goal))
        if goal.to:
            desired = Desired.from_data(state["generations"][str(goal.to)]["desired"])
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
    return converge(draft, goal, desired, key)
