"""The commands that change hosts. Each shows its plan and asks, unless given -y."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import click
import gevent

from rocmfleet.cli.invocation import Run, showing
from rocmfleet.cli.output import Output, echo
from rocmfleet.cli.reading import UNSETTLED, Limits
from rocmfleet.cli.streams import writing_to
from rocmfleet.fixes.fix import catalogue_for_going_back
from rocmfleet.fleet.rollout.coordinator import Forecast, Policy, Rollout
from rocmfleet.fleet.rollout.reboot import RebootTimeouts
from rocmfleet.fleet.session import Session
from rocmfleet.plan.model.goals import Goal, Remove, Rollback
from rocmfleet.plan.model.results import HostStatus
from rocmfleet.plan.planner import Plan
from rocmfleet.problems import TROUBLE
from rocmfleet.report import terminal
from rocmfleet.report.model import HostReport, report_of
from rocmfleet.report.text import count, host_list, plain

CUT_SHORT = (HostStatus.FAILED, HostStatus.UNREACHABLE)


def read_answer() -> str:
    try:
        return sys.stdin.readline()
    except OSError:  # As under nohup, which opens it for writing only.
        return ""


def confirmed(question: str) -> bool:
    with writing_to(2):
        click.echo(f"{question} [y/N] ", nl=False, err=True)
    # In a thread, so that Ctrl-C is heard at once.
    answer = gevent.get_hub().threadpool.apply(read_answer)
    if answer.strip().lower() in ("y", "yes"):
        return True
    click.echo(
        "Nothing was changed."
        if answer
        else "\nNo answer, so nothing was changed. Give -y to go ahead unasked.",
        err=True,
    )
    return False


def closing(reports: Sequence[HostReport], cut_short: Sequence[HostReport]) -> Iterator[str]:
    changed = sum(bool(report.changes) for report in reports)
    if changed:
        yield f"Changed {count(changed, 'host')}."
    elif any(report.status in CUT_SHORT and report.generation is not None for report in reports):
        yield "No change was completed."
    else:
        yield "Nothing was changed."
    if cut_short:
        names = host_list([report.name for report in cut_short])
        yield plain(f"What is listed above was done on {names}, despite the errors.")


def converge(run: Run, goals: Mapping[str, Goal], *, yes: bool, as_json: bool) -> int:
    output, sessions = Output(as_json), run.sessions()
    plans: dict[str, Plan] = {}

    def look(session: Session) -> HostReport:
        plans[session.name] = session.plan(goals[session.name])
        return report_of(session.name, plans[session.name])

    def change(session: Session) -> HostReport:
        before = look(session) if yes else reports[session.name]
        after = report_of(session.name, session.apply(plans[session.name]))
        return replace(
            after,
            changes=session.changes_made,
            findings=tuple(dict.fromkeys((*before.findings, *after.findings))),
        )

    reports: dict[str, HostReport] = {}
    if not yes:
        planned = run.visit(look, sessions)
        reports = {report.name: report for report in planned}
        sessions = [session for session in sessions if session.name in plans and plans[session.name].has_work]
        if changing := sum(bool(report.changes) for report in planned):
            echo([*terminal.changes(planned), *terminal.remarks(planned)], err=as_json)
            if not confirmed(f"Change {count(changing, 'host')}?"):
                output.finish(planned)
                return TROUBLE
    reports |= {report.name: report for report in run.visit(change, sessions)}
    final = list(reports.values())
    cut_short = [report for report in final if report.changes and report.status in CUT_SHORT]
    # Whoever was asked has seen the plan, and needs to see again only where less than that was done.
    shown = final if yes else cut_short
    return output.finish(final, terminal.changes(shown), terminal.remarks(final), closing(final, cut_short))


def apply(limits: Limits, retry: bool, *, yes: bool, as_json: bool) -> int:
    run = Run(limits)
    return converge(run, run.goals(retry=retry), yes=yes, as_json=as_json)


def rollback(limits: Limits, to: int | None, *, yes: bool, as_json: bool) -> int:
    run = Run(limits)
    goal = Rollback(to, catalogue=catalogue_for_going_back(run.root))
    return converge(run, {host.name: goal for host in run.hosts}, yes=yes, as_json=as_json)


def remove(limits: Limits, *, yes: bool, as_json: bool) -> int:
    run = Run(limits)
    return converge(run, {host.name: Remove() for host in run.hosts}, yes=yes, as_json=as_json)


def forecast_lines(forecast: Forecast) -> Iterator[str]:
    for title, rows in forecast:
        yield click.style(title, bold=True)
        yield from (plain(f"  {host}: {what}") for host, what in rows)
    yield ""


def rollout(
    limits: Limits,
    *,
    yes: bool,
    retry: bool,
    dry: bool,
    waves: str,
    max_failures: str,
    wait: float,
    reboot_timeout: float,
    gpu_timeout: float,
    **outputs: Any,
) -> int:
    run, output = Run(limits), Output(**outputs)
    goals = run.goals(retry=retry)
    job = Rollout(
        run.sessions(), goals, Policy(waves, max_failures, wait, RebootTimeouts(reboot_timeout, gpu_timeout))
    )
    with showing(len(goals)) as progress:
        job.survey(progress)
    surveyed, forecast = list(job.reports.values()), job.forecast()
    preview = [*terminal.changes(surveyed), *forecast_lines(forecast), *terminal.remarks(surveyed)]
    if dry:
        return output.finish(
            surveyed,
            preview,
            judging=True,
            waves=[{"name": title, "hosts": dict(rows)} for title, rows in forecast],
        )
    if forecast and not (yes and output.as_json):
        echo(preview, err=output.as_json)
    if forecast and not yes and not confirmed("Roll out?"):
        output.finish(surveyed)
        return TROUBLE
    with showing(len(job.schedule().waiting), verbose=True) as progress:
        job.run(progress)
    final = list(job.reports.values())
    return output.finish(final, terminal.matrix(final), terminal.remarks(final, UNSETTLED), judging=True)
