"""One comparison, from which the diff, the apply, the status and the re-check all come."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rocmfleet.host import paths
from rocmfleet.host.records import BootChange, ImageContents, NewGeneration
from rocmfleet.plan import ownership, self_contained
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.mechanisms import (
    access,
    adoption,
    cleanup,
    driver,
    environment,
    initramfs,
    kernel_args,
    modprobe,
    next_kernel,
    packages,
    pending_boot,
    runtime,
    trial,
    wheels,
)
from rocmfleet.plan.model.calls import Question
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.goals import Apply, Goal, Remove, Rollback, WaitingKernel
from rocmfleet.plan.model.results import Action, Change, Check, Finding, HostStatus, Level
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.plan.policy import colleagues, derivation, libraries, rollback
from rocmfleet.profile.model import Profile, digest


@dataclass(frozen=True)
class Plan:
    goal: Goal
    snapshot: Snapshot
    findings: tuple[Finding, ...]
    questions: tuple[Question[Any], ...]
    blocked: HostStatus | None = None
    """The host's status, if nothing at all may be done to it."""
    deferral: str = ""
    """Why it is deferred, as the end of a sentence."""
    desired: Desired = field(default_factory=Desired)
    key: str = ""
    """Names the pair of profile and desired state, which is what a rollback rejects."""
    steps: tuple[Change, ...] = ()
    checks: tuple[Check, ...] = ()
    reboot: bool = False
    awaits_module: bool = False
    """The next boot loads an amdgpu module that this one did not."""
    blacklists: tuple[str, ...] = ()
    images: dict[str, ImageContents] = field(default_factory=dict)
    """What was learnt of the initramfs images, for the host to note."""
    boot_change: BootChange | None = None
    kernel: str = ""
    """The version that boots next once this plan is carried out."""
    next_boot: Check | None = None
    """What is wrong with that kernel or its image now."""
    overwrites: bool = False
    """It undoes a change from a commit that the checkout lacks."""

    @property
    def changes(self) -> list[Change]:
        """The steps that a person cares about, in the order in which they run."""
        return sorted((step for step in self.steps if step.is_shown), key=lambda step: not step.first)

    @property
    def changes_boot_files(self) -> bool:
        """Whether it builds a module or an image."""
        return any(
            step.boot and step.action in (Action.BUILD, Action.REBUILD, Action.INSTALL) for step in self.steps
        )

    @property
    def applied(self) -> bool:
        """The host has taken this generation, so any difference is drift."""
        state, generation = self.snapshot.state, self.snapshot.generation
        if state["unfinished"]:
            return False
        if isinstance(self.goal, Rollback) and self.goal.to == state["current"]:
            return True  # Even if some of it was left out.
        return (generation["desired"] if generation else {}) == self.desired.data

    @property
    def has_work(self) -> bool:
        """Changes, or only notes for the host to keep."""
        generation = self.snapshot.generation
        relabelled = isinstance(self.goal, Apply) and generation is not None and generation["key"] != self.key
        return not self.blocked and bool(self.steps or self.images or relabelled)


def generation_entry(goal: Goal, snapshot: Snapshot, desired: Desired, key: str) -> NewGeneration | int:
    """The generation that the host enters: a new one, or a kept one by its number."""
    if isinstance(goal, Apply) and (desired.data or snapshot.state["current"]):
        return {"key": key, "desired": desired.data, "profile": dict(goal.profile.data)}
    if isinstance(goal, Rollback) and goal.to:
        return goal.to
    return 0


def accepted_risks(goal: Goal, snapshot: Snapshot) -> Sequence[str]:
    if isinstance(goal, Apply):
        return goal.profile.accept_risk
    if isinstance(goal, Rollback) and goal.to:
        return list(snapshot.state["generations"][str(goal.to)]["profile"].get("accept_risk", ()))
    return ()


def changes_boot(draft: Draft) -> bool:
    return any(change.boot for change in draft.changes)


def plan_software(draft: Draft, desired: Desired, profile: Profile | None) -> tuple[bool, bool]:
    """Plan the packages, and what needs them. Say whether the packages change, and whether the module does.

    A tool has to be installed before what needs it comes, and still be there when that goes: setfacl for
    an ACL, and DKMS for a patched module.
    """
    people = access.survey(draft, desired)
    tools = [
        *driver.needed_packages(desired, draft.snapshot),
        *access.needed_packages(draft.snapshot, people),
    ]
    recipe, new_driver = profile.driver if profile else None, False
    if not people.gids:
        access.plan(draft, desired, people)
    if not driver.is_patched(desired):
        new_driver = driver.plan(draft, desired, recipe)
    installed = packages.plan(draft, desired, tools)
    if driver.is_patched(desired):
        new_driver = driver.plan(draft, desired, recipe)
    new_driver = new_driver or installed.changes_driver or driver.plan_missing_build(draft, desired)
    if new_driver:
        driver.require_loadable(draft, desired)
    if people.gids:
        access.plan(draft, desired, people)
    return installed.has_changes, new_driver


def converge(draft: Draft, goal: Goal, desired: Desired, key: str, harmful_lines: set[str]) -> Plan:
    """Run the mechanisms. Their order is here, and a host that is cut off after any step still boots."""
    snapshot, profile = draft.snapshot, goal.profile if isinstance(goal, Apply) else None

    new_packages, new_driver = plan_software(draft, desired, profile)

    # What logins depend on, which the host proves before it goes on.
    wheels.plan_restores(draft, desired)
    new_runtime = runtime.plan(draft, desired, offered=profile is not None, new_packages=new_packages)
    remaining = adoption.plan(draft, desired, harmful_lines)
    environment.plan(draft, desired, remaining, accepted_risks(goal, snapshot))
    wheels.plan_links(draft, desired, switching=new_runtime)

    self_contained.plan(draft, desired)

    # The next boot. A trial is planned last, since it depends on the others, and is armed before them all.
    options = modprobe.plan(draft, desired, new_driver=new_driver)
    images = initramfs.plan(draft, options, remaining.edited_options, new_driver=new_driver)
    takes_arguments = kernel_args.plan(draft, desired)
    new_boot, arms_trial = changes_boot(draft), False
    if (new_boot or images.learnt) and not new_driver and profile:
        modprobe.validate(draft, desired)
    pending = pending_boot.survey(
        draft, desired, remaining, options, new_boot=new_boot, new_driver=new_driver
    )
    if new_boot:
        packages.await_other_installers(draft)  # A kernel's package writes the images and the menu too.
    if new_boot or next_kernel.needs_try(draft, goal):
        arms_trial = trial.plan(
            draft, goal, desired, pending.dropped, new_driver=new_driver, rebuilds=bool(images.rebuilt)
        )
        initramfs.check_room(draft, images.rebuilt, trial.reserved_room(draft) if arms_trial else {})
    reboot = pending_boot.check(draft, desired, pending, takes_arguments=takes_arguments)
    reboot |= next_kernel.check_waiting(draft, goal)

    blacklists = adoption.blacklists(draft, desired, remaining)
    if profile:
        adoption.stray_variables(draft, desired, remaining)
        libraries.check(draft, desired, new_packages=new_packages)
    entry = generation_entry(goal, snapshot, desired, key)
    cleanup.plan(draft, entry, arms_trial=arms_trial, forgetting=isinstance(goal, Remove))
    if draft.changes and (obstacle := ownership.write_obstacle(snapshot, paths.STATE)):
        draft.refuse(*obstacle)

    next_boot = next_kernel.fitness(draft) if isinstance(goal, Apply) else None
    bare = replace(without_steps(draft, goal, desired, key), next_boot=next_boot)
    if draft.blocked:
        return bare
    whole = replace(
        bare,
        steps=tuple(draft.changes),
        checks=tuple(draft.checks),
        reboot=reboot,
        awaits_module=bool(pending.reasons),
        blacklists=tuple(blacklists),
        images=(next_kernel.image_to_note(draft) if desired.data else {}) | images.learnt,
        boot_change=pending.as_record(snapshot) if new_boot else None,
    )
    return with_record(whole)


def without_steps(draft: Draft, goal: Goal, desired: Desired, key: str) -> Plan:
    findings = tuple(dict.fromkeys(draft.findings))
    # Whatever keeps a plan from being made, an earlier change may still be waiting for its reboot.
    awaited = pending_boot.awaited_already(draft.snapshot) if draft.blocked else ()
    found = replace(draft.snapshot, chosen_kernel="") if draft.snapshot.chosen_kernel else draft.snapshot
    bare = Plan(goal, found, findings, tuple(draft.questions), draft.blocked, draft.deferral, desired, key)
    is_only_reported = isinstance(goal, Apply) and goal.kernel == WaitingKernel.REPORT
    checks = (*awaited, *next_kernel.waiting(found)) if is_only_reported else awaited
    return replace(bare, checks=checks, reboot=bool(awaited), kernel=draft.snapshot.next_version)


def with_record(plan: Plan) -> Plan:
    """Where no file differs, the host's own record may still have to change."""
    state = plan.snapshot.state
    moved = isinstance(plan.goal, Rollback) and plan.goal.to != state["current"]
    has_generations = state["current"] or (state["generations"] and not state["trial"])
    forgetting = isinstance(plan.goal, Remove) and has_generations
    if not plan.changes and (not plan.applied or moved or forgetting):
        record = Change(paths.STATE, Action.UPDATE, " the host's record of its generations\n")
        return replace(plan, steps=(record,))
    return plan


def plan(goal: Goal, snapshot: Snapshot) -> Plan:
    """What it takes to bring a host to a goal. If the plan has questions, it is not whole yet."""
    self_contained.require_known(snapshot)
    draft = Draft(snapshot, going_back=not isinstance(goal, Apply))
    desired, key, harmful_lines, overwrites = Desired(), "", set[str](), False
    next_kernel.choose(draft, goal)
    if isinstance(goal, Apply):
        desired = derivation.derive(draft, goal.profile, goal.catalogue)
        key = digest([goal.profile.digest, desired.data])[:24]
        rejection = snapshot.state["rejected"].get(key)
        if rejection and not goal.retry and not draft.questions:
            message = f"The host has had this profile before, and {rejection['message']}."
            draft.block(
                HostStatus.ROLLED_BACK, Finding(Level.ERROR, message, "Change the profile, or give --retry.")
            )
        overwrites = colleagues.check(draft, goal, desired)
    elif isinstance(goal, Rollback):
        goal = replace(goal, to=rollback.earlier_generation(draft, goal))
        desired, harmful_lines = rollback.review(draft, goal)
    trial.tell(draft)
    next_kernel.tell(draft)
    if draft.blocked or draft.questions:
        return without_steps(draft, goal, desired, key)
    if isinstance(goal, Rollback) and not goal.as_stored:
        desired = modprobe.without_unsuitable(draft, desired)
    return replace(converge(draft, goal, desired, key, harmful_lines), overwrites=overwrites)
