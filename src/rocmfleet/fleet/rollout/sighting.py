"""Looking at one host for a roll-out."""

from dataclasses import dataclass, replace

from rocmfleet.fleet.rollout import reboot
from rocmfleet.fleet.session import Session
from rocmfleet.host.checks import kernel_log as host_log
from rocmfleet.host.errors import HostError
from rocmfleet.host.records import BadKernel, RejectionCause
from rocmfleet.host.store import generations
from rocmfleet.host.system import reboot as host_reboot
from rocmfleet.plan.mechanisms import pending_boot
from rocmfleet.plan.model.goals import Apply, Rollback, WaitingKernel
from rocmfleet.plan.model.results import HostStatus
from rocmfleet.plan.planner import Plan
from rocmfleet.rollout.schedule import Schedule
from rocmfleet.rollout.targets import target_of
from rocmfleet.rollout.verdicts import is_ignored, judge
from rocmfleet.rollout.views import Obstacles, Postponement, View, rejection_of
from rocmfleet.verify import installation, kernel_log, workloads


@dataclass(frozen=True)
class Sighting:
    view: View
    plan: Plan
    """For the host's profile."""
    acting: Plan
    """What its turn carries out. For a host that has gone back, that is the rest of the way there."""
    refusal: HostError | None = None
    """Why the reboot that it needs would not bring the GPU up."""


def obstacles_on(session: Session, goal: Apply, acting: Plan, ignored: tuple[str, ...]) -> Obstacles:
    blockers = session.connection.call(host_reboot.blockers, unlocks_disks=goal.profile.unlocks_disks)
    holders, lines = blockers["gpu_users"], session.connection.call(host_log.lines)
    would_run = [
        name for name in workloads.names(acting, goal.profile.checks) if not is_ignored(name, ignored)
    ]
    permanent = temporary = ""
    trial = acting.snapshot.state["trial"]
    if acting.blocked == HostStatus.DEFERRED:
        temporary = acting.deferral
    elif trial and acting.snapshot.is_on_trial and not trial["why"]:
        temporary = "its trial boot is not over"
    elif acting.reboot:
        permanent = reboot.manual_reason(acting, goal.profile) or "; ".join(blockers["permanent"])
        temporary = "" if permanent else "; ".join(blockers["temporary"])
    return Obstacles(
        temporary=temporary,
        permanent=permanent,
        gpu_holders=f"the GPU is in use by {', '.join(holders)}" if holders and would_run else "",
        is_in_use=bool(blockers["temporary"]),
        is_ailing=bool(kernel_log.faults_among(kernel_log.events(lines or [])))
        or not reboot.gpus_up(acting.snapshot),
    )


def postponement(session: Session, goal: Apply, plan: Plan, schedule: Schedule) -> Postponement | None:
    """The kernel that the profile should not wait for; None if the two go together.

    They part if the profile has work that needs no reboot, and the host cannot have the kernel now.
    """
    kernel = plan.snapshot.waiting_kernel
    if plan.blocked == HostStatus.ROLLED_BACK or not kernel:
        return None
    alone = session.plan(replace(goal, kernel=WaitingKernel.POSTPONE))
    is_done = not alone.changes and generations.is_proven(alone.snapshot.state)
    if alone.blocked or alone.reboot or is_done or alone.snapshot.bad_kernel:
        return None
    if objection := schedule.gate().objection_to_kernel(kernel):
        return Postponement(kernel, objection)
    obstacles = obstacles_on(session, goal, plan, ())
    reason = obstacles.permanent or obstacles.temporary
    if not reason and not plan.blocked and reboot.refusal(session, plan):
        reason = "it would not bring the GPU up"
    return Postponement(kernel, f"the kernel {kernel} waits for a reboot, and {reason}") if reason else None


def blamed_kernel(plan: Plan, *, may_retry: bool) -> BadKernel | None:
    """The kernel whose failure stands for the profile's. A change that came with it gets one try alone."""
    bad, state = plan.snapshot.bad_kernel, plan.snapshot.state
    is_back = not (state["unfinished"] or pending_boot.awaited_already(plan.snapshot))
    return None if bad and may_retry and is_back and bad["generation"] > state["current"] else bad


def sight(
    session: Session, goal: Apply, schedule: Schedule, *, may_retry: bool, earlier: View | None = None
) -> Sighting:
    """Plan for a host, and ask it more only if it needs a turn.

    What an `earlier` look of the same turn decided about a waiting kernel holds.
    """
    retries_kernel = goal.retry or (may_retry and schedule.rules.retry)
    goal = replace(goal, kernel=WaitingKernel.RETRY if retries_kernel else WaitingKernel.TRY)
    plan = session.plan(goal)
    postponed = earlier.postponed if earlier else postponement(session, goal, plan, schedule)
    if postponed:
        plan = session.plan(replace(goal, kernel=WaitingKernel.POSTPONE))
    state, gpus_up = plan.snapshot.state, reboot.gpus_up(plan.snapshot)
    target, ignored = target_of(plan, goal.profile), schedule.rules.ignored
    blamed = blamed_kernel(plan, may_retry=may_retry)
    rejection = None if goal.retry else rejection_of(state, target, blamed, gpus_up=gpus_up)
    if rejection and may_retry and schedule.may_retry(rejection):
        return sight(session, replace(goal, retry=True), schedule, may_retry=False)
    acting = plan
    is_on_the_way_back = rejection and (state["unfinished"] or pending_boot.awaited_already(plan.snapshot))
    if rejection and is_on_the_way_back and rejection["cause"] != RejectionCause.ROLLBACK:
        acting = session.plan(Rollback(state["current"], catalogue=goal.catalogue))
    generation = plan.snapshot.generation
    own_checks, _ = judge([*plan.checks, installation.driver(plan)], ignored)
    view = View(
        target,
        state,
        plan.snapshot.boot_id,
        ignored=ignored,
        rejection=rejection,
        is_refused=plan.blocked == HostStatus.REFUSED and not rejection,
        has_settings=(generation["desired"] if generation else {}) == plan.desired.data,
        has_changes=bool(state["unfinished"])
        if rejection
        else bool(plan.changes) or plan.blocked == HostStatus.DEFERRED,
        needs_reboot=acting.reboot and (acting is not plan or not rejection),
        gpus_up=gpus_up,
        running=plan.snapshot.running,
        postponed=postponed,
        is_sound=own_checks.is_clean and (not generation or generation["key"] == plan.key),
    )
    refusal, obstacles = None, Obstacles()
    if holder := session.rival(plan.snapshot):
        obstacles = Obstacles(rival=f"a roll-out by {holder['who']} holds it")
    elif view.needs_turn:
        obstacles = obstacles_on(session, goal, acting, ignored)
        if acting.reboot and not acting.blocked and (refusal := reboot.refusal(session, acting)):
            obstacles = replace(obstacles, unfit_to_boot=True, temporary="", permanent="")
    return Sighting(replace(view, obstacles=obstacles), plan, acting, refusal)
