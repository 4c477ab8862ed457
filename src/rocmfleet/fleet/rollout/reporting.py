"""What a roll-out says of each host."""

import shlex
from dataclasses import replace

from rocmfleet.fleet.rollout.host_rollout import HostRollout
from rocmfleet.fleet.rollout.sighting import Sighting
from rocmfleet.plan.model.results import NOT_PASSED, Check, Finding, HostStatus, Level, Result
from rocmfleet.report.model import BAD_STATUSES, HostReport, report_of, status_of, troubled
from rocmfleet.rollout import verdicts
from rocmfleet.rollout.positions import Standing
from rocmfleet.rollout.turn import Ending, Turn

LATER = "Run again later, or give --wait."
WAYS_ON = "See to that host or correct the profile. --retry and --max-failures go on in spite of a failure."
WAYS_PAST_A_KERNEL = "Uninstall that kernel here before somebody reboots the host, or give --retry."
NOTHING_RAN = Finding(
    Level.NOTE,
    "Nothing ran on the GPU: this is proven by its settings, its driver and its kernel log alone.",
    "A workload under `checks` that runs would show more.",
)
PROVEN_EARLIER = Finding(
    Level.NOTE,
    "Proven earlier in this boot, so the checks were not run again.",
    "`rocmfleet verify` runs them.",
)
LOST = Finding(
    Level.ERROR,
    "A roll-out rebooted this host, and it has not come back. It counts as a failure until it does.",
    "Look at its console, as docs/recovery.md says. If it is gone for good, take it out of the inventory.",
)
# What it means that a host keeps a change that it has not passed with.
KEPT_BECAUSE = {
    Ending.OLD_FAULTS: "It fails {checks} without this change too, so it keeps it and proves nothing.",
    Ending.NO_LONGER_RUNS: "{checks} passed before the change, and cannot run now. Its group waits.",
    Ending.FLAKY: "It failed {checks} once and then passed. It keeps the change, and its group waits.",
    Ending.OWN_FILES: "It fails {checks} only with the user's own start-up files, so it keeps the change.",
}


def telling(report: HostReport, status: HostStatus, *findings: Finding) -> HostReport:
    return replace(report, status=status, findings=tuple(dict.fromkeys((*report.findings, *findings))))


def as_seen(name: str, sighting: Sighting, ignored: tuple[str, ...]) -> HostReport:
    """The report of a host on which no check was run in this run."""
    plan, view = sighting.plan, sighting.view
    if sighting.refusal and not view.rejection:
        return troubled(name, sighting.refusal, plan.snapshot)
    report = report_of(name, plan, with_driver=True)
    if view.rejection and plan.blocked != HostStatus.ROLLED_BACK:
        return telling(
            report,
            HostStatus.ROLLED_BACK,
            Finding(Level.ERROR, f"It went back, as {view.rejection['message']}."),
        )
    proof = view.state["proof"]
    if view.standing != Standing.PROVEN or not proof:
        return report
    verdict, warnings = verdicts.judge(report.checks, ignored)
    notes = [PROVEN_EARLIER] if proof["ran_programs"] else [PROVEN_EARLIER, NOTHING_RAN]
    if proof["ignored"]:
        notes.append(
            Finding(Level.WARNING, f"It is proven without {', '.join(proof['ignored'])}, which you ignore.")
        )
    status = status_of(plan, verdict.checks, strict=False)
    return telling(replace(report, checks=verdict.checks), status, *warnings, *notes)


def left_alone(report: HostReport, why: str, ways_on: str = WAYS_ON) -> HostReport:
    """The report of a host that was not given its turn."""
    if report.status in BAD_STATUSES and report.checks:
        hint = "`rocmfleet rollback` undoes the run that gave it the change."
        return telling(report, report.status, Finding(Level.NOTE, f"Left as it is: {why}.", hint))
    status = HostStatus.DEFERRED if report.status == HostStatus.OK else report.status
    return telling(report, status, Finding(Level.NOTE, f"Left untouched: {why}.", ways_on))


def deferred(report: HostReport, why: str, hint: str = LATER) -> HostReport:
    status = report.status if report.status in BAD_STATUSES else HostStatus.DEFERRED
    told = Finding(Level.NOTE, f"Deferred: {why}.", hint)
    others = tuple(finding for finding in report.findings if finding.message != told.message)
    return telling(replace(report, findings=others), status, told)


def lost(report: HostReport) -> HostReport:
    return replace(report, status=HostStatus.FAILED, findings=(LOST,))


def as_verified(host: HostRollout) -> HostReport:
    name, plan = host.session.name, host.sighting.plan
    if not host.verified:
        return as_seen(name, host.sighting, host.schedule.rules.ignored)
    return report_of(name, replace(plan, checks=()), host.verified)


def gone_back(host: HostRollout, turn: Turn) -> HostReport:
    report, view = as_verified(host), host.sighting.view
    if view.needs_reboot:
        obstacles = view.obstacles
        why = obstacles.temporary or obstacles.permanent
        there = "which needs a reboot" + (f": {why}" if why else "")
    elif not host.examined:
        return telling(report, HostStatus.ROLLED_BACK)
    elif failing := sorted({check.fault for check in host.examined.having(Result.FAILED)}):
        there = f"which still fails {', '.join(failing)}"
    else:
        there = "which passes its checks" if host.examined.is_clean else "where not every check could run"
    message = f"Rolled back to generation {view.state['current']}, {there}."
    if host.changes is None and view.rejection and not turn.failures:
        message += f" In an earlier run, {view.rejection['message']}."
    hint = "Correct the profile and run again, or give --retry." + way_on(turn.failures)
    bad = host.sighting.plan.snapshot.bad_kernel
    if bad and view.rejection == bad["rejection"]:
        message += f" The new kernel {bad['version']} is blamed, and the host runs {view.running}."
        hint = "Uninstall that kernel, or give --retry." + way_on(turn.failures)
    # The plan says the same in other words, but for its warnings.
    repeated = [one for one in host.sighting.plan.findings if one.level != Level.WARNING]
    findings = [one for one in report.findings if one not in repeated]
    report = replace(report, findings=tuple(findings), reboot=view.needs_reboot)
    return telling(report, HostStatus.ROLLED_BACK, Finding(Level.ERROR, message, hint))


def way_on(checks: list[Check]) -> str:
    options = " ".join(
        f"--ignore-check {shlex.quote(name)}" for name in sorted({check.name for check in checks})
    )
    return f" To go on regardless, give {options}." if checks else ""


def kept(report: HostReport, turn: Turn, ending: Ending) -> HostReport:
    """The report of a host that keeps settings which it has not passed with."""
    in_the_way = turn.failures or [check for check in report.checks if check.result in NOT_PASSED]
    names = ", ".join(sorted({check.name for check in in_the_way}))
    message = KEPT_BECAUSE.get(ending, "It is not proven, as it has not passed {checks}.").format(
        checks=names
    )
    status = report.status
    if ending in (Ending.FLAKY, Ending.OWN_FILES) or status == HostStatus.OK:
        status = HostStatus.UNVERIFIED
    hint = "Mend that, then run again."
    if ending == Ending.OLD_FAULTS and turn.view.target.has_own_user:
        hint = "Mend that, then run again. The start-up files of `checks.user` may be the cause."
    return telling(report, status, Finding(Level.WARNING, message, hint + way_on(in_the_way)))


def passed_over(report: HostReport, examined: verdicts.Verdict | None) -> HostReport:
    """The report of a host that was checked as it is, and then not changed."""
    failing = sorted({check.fault for check in examined.having(Result.FAILED)}) if examined else []
    if not failing:
        return report
    message = f"As it is now, without this change, it fails {', '.join(failing)}."
    hint = "`rocmfleet verify` says why. `rocmfleet rollback --limit HOST` undoes its own last change."
    return telling(report, report.status, Finding(Level.WARNING, message, hint))


def by_ending(host: HostRollout, turn: Turn, ending: Ending) -> HostReport:
    report, view = as_verified(host), host.sighting.view
    match ending:
        case Ending.WENT_BACK:
            return gone_back(host, turn)
        case Ending.STUCK:
            told = Finding(Level.ERROR, "It failed with the change, and has not gone back.", "Run again.")
            return telling(report, HostStatus.FAILED, told)
        case Ending.BUSY:
            why = view.busy_with or view.obstacles.gpu_holders or "the GPU is in use"
            return deferred(report, turn.error.message.rstrip(".") if turn.error else why)
        case Ending.NEEDS_A_PERSON:
            why = f"it needs a reboot, and {view.obstacles.permanent}"
            return deferred(report, why, "Reboot it by hand, then run again.")
        case Ending.PROVEN:
            proof = view.state["proof"]
            return report if proof and proof["ran_programs"] else telling(report, report.status, NOTHING_RAN)
        case Ending.AS_FOUND:
            return report
        case Ending.NOT_ADMITTED:
            return passed_over(report, host.examined)
    return kept(report, turn, ending)


def after_turn(host: HostRollout, turn: Turn, ending: Ending) -> HostReport:
    report = by_ending(host, turn, ending)
    troubles = list(host.troubles)
    if turn.error and ending != Ending.BUSY:
        troubles.insert(0, Finding(Level.ERROR, turn.error.message, turn.error.hint))
    is_marred = report.status == HostStatus.OK and any(one.level == Level.ERROR for one in troubles)
    findings = tuple(dict.fromkeys((*troubles, *report.findings)))
    return replace(report, status=HostStatus.REFUSED if is_marred else report.status, findings=findings)
