"""The waves that a roll-out would have if all went well."""

from dataclasses import replace

from rocmfleet.rollout.positions import Position, Standing
from rocmfleet.rollout.schedule import Health, Schedule
from rocmfleet.rollout.views import View

Forecast = list[tuple[str, list[tuple[str, str]]]]
"""Each wave's title, and what would happen to each of its hosts."""


def expected_turn(schedule: Schedule, name: str, view: View) -> tuple[str, Position | None]:
    obstacles, position = view.obstacles, view.position
    if view.rejection:
        return "finish going back", None
    if obstacles.unfit_to_boot:
        return "refused: its next boot would not bring the GPU up", None
    if obstacles.temporary:
        return f"deferred: {obstacles.temporary}", None
    if view.needs_change and not schedule.admit(name, only_looking=False):
        return f"left untouched: {schedule.obstacle(name, schedule.gate())}", None
    work = ["apply"] if view.has_changes else []
    waits_for = obstacles.permanent or obstacles.gpu_holders
    if waits_for:
        standing = Standing.STAGED if obstacles.permanent else Standing.OPEN
        kept = position if position.standing == Standing.PASSED else replace(position, standing=standing)
        return ", then ".join([*work, f"deferred: {waits_for}"]), kept
    if view.needs_reboot:
        work.append("reboot")
    return ", ".join([*work, "verify"]), replace(position, standing=Standing.PROVEN)


def forecast(surveyed: Schedule) -> Forecast:
    """Play a copy of the schedule through."""
    schedule = Schedule(surveyed.rules, dict(surveyed.memory))
    schedule.views, schedule.tried = surveyed.views, surveyed.tried
    schedule.pending, schedule.busy = set(surveyed.pending), set(surveyed.busy)
    waves: Forecast = []
    while wave := schedule.next_wave():
        rows = []
        for name in wave.hosts:
            what, position = expected_turn(schedule, name, schedule.views[name])
            schedule.health[name] = Health.HEALTHY
            schedule.finish(name, position)
            rows.append((name, what))
        waves.append((wave.title, rows))
    left = schedule.why_left() | {name: schedule.views[name].busy_with for name in schedule.busy}
    if left:
        waves.append(
            ("Left untouched", [(name, left[name]) for name in schedule.rules.profiles if name in left])
        )
    return waves
