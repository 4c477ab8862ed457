"""The commands that change hosts. Each shows its plan and asks, unless given -y."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import click
import gevent

from rocmfleet.cli.invocation import Run
from rocmfleet.cli.output import Output, echo
from rocmfleet.cli.reading import Limits
from rocmfleet.cli.streams import writing_to
from rocmfleet.fixes.fix import catalogue_for_going_back
from rocmfleet.fleet.session import Session
from rocmfleet.host.records import RunStamp, State
from rocmfleet.plan.model.goals import Goal, Remove, Rollback
from rocmfleet.plan.model.results import Finding, HostStatus, Level
from rocmfleet.plan.planner import Plan
from rocmfleet.problems import TROUBLE, InputError
from rocmfleet.report import terminal
from rocmfleet.report.model import HostReport, described, report_of
from rocmfleet.rollout import undoing
from rocmfleet.text import count, host_list, plain

CUT_SHORT = (HostStatus.FAILED, HostStatus.UNREACHABLE)
SPARED = Finding(
    Level.NOTE,
    "Left as it is: the last run did not change it.",
    "--limit HOST undoes that host's own last change.",
)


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


def converge(
    run: Run,
    goals: Mapping[str, Goal],
    sessions: Sequence[Session],
    settled: Sequence[HostReport] = (),
    *,
    yes: bool,
    as_json: bool,
) -> int:
    """Bring hosts to their goals. `settled` are the reports of the hosts that are not among `sessions`.

    Every host is read before any is changed, since two names may turn out to be one machine.
    """
    output = Output(as_json)
    plans: dict[str, Plan] = {}

    def look(session: Session) -> HostReport:
        plans[session.name] = session.plan(goals[session.name])
        return report_of(session.name, plans[session.name])

    def has_work(session: Session) -> bool:
        return session.name in plans and plans[session.name].has_work

    def change(session: Session) -> HostReport:
        after = report_of(session.name, session.apply(plans[session.name]))
        findings = tuple(dict.fromkeys((*reports[session.name].findings, *after.findings)))
        return replace(after, changes=session.changes_made, findings=findings)

    looked = run.visit(look, sessions, has_more_to_do=lambda session: yes and has_work(session))
    by_name = {report.name: report for report in (*settled, *looked)}
    reports = {host.name: by_name[host.name] for host in run.hosts}
    planned = list(reports.values())
    if not yes and (changing := sum(bool(report.changes) for report in planned)):
        echo([*terminal.changes(planned), *terminal.remarks(planned)], err=as_json)
        if not confirmed(f"Change {count(changing, 'host')}?"):
            output.finish(planned)
            return TROUBLE
    reports |= {report.name: report for report in run.visit(change, list(filter(has_work, sessions)))}
    final = list(reports.values())
    cut_short = [report for report in final if report.changes and report.status in CUT_SHORT]
    # Whoever was asked has seen the plan, and needs to see again only where less than that was done.
    shown = final if yes else cut_short
    return output.finish(final, terminal.changes(shown), terminal.remarks(final), closing(final, cut_short))


def apply(
    limits: Limits, parallel: int, message: str, *, retry: bool, overwrite: bool, yes: bool, as_json: bool
) -> int:
    run = Run(limits, parallel, message=message)
    goals = run.goals(retry=retry, overwrite=overwrite or not yes)
    return converge(run, goals, run.sessions(), yes=yes, as_json=as_json)


def run_on_absent_hosts(run: Run, reached: Collection[str]) -> RunStamp | None:
    """The last run from this fleet folder, if it changed one of these hosts that cannot be reached."""
    with suppress(InputError):  # A way back does not depend on the ledger.
        run.ledger.load()
    last = run.ledger.last_run
    if last and any(host.name in last.changed and host.name not in reached for host in run.hosts):
        return {"id": last.id, "time": last.time}
    return None


def undo_last_run(run: Run, goal: Rollback, *, yes: bool, as_json: bool) -> int:
    sessions, states = run.sessions(), dict[str, State]()

    def read(session: Session) -> HostReport:
        snapshot = session.look()
        states[session.name] = snapshot.state
        return replace(described(session.name, snapshot), generation=snapshot.state["current"])

    reports = run.visit(read, sessions, has_more_to_do=lambda _: True)
    elsewhere = run_on_absent_hosts(run, states)
    ways_back = undoing.ways_back(states, elsewhere)
    goals = {name: replace(goal, to=to) for name, to in ways_back.items()}
    if not goals and not elsewhere:
        goals = dict.fromkeys(states, goal)  # Each says that it has nothing to roll back.
    if ways_back and all(states[name]["current"] == to for name, to in ways_back.items()):
        echo(["The last run has been undone already. To go further back, give --to."], err=True)
    unseen, known = [host.name for host in run.hosts if host.name not in states], run.ledger.last_run
    if unseen and ways_back and not (known and undoing.last_run(states, elsewhere)["id"] == known.id):
        names = plain(host_list(unseen))
        echo(
            [f"The last run is judged without {names}. Another checkout may have made a later one there."],
            err=True,
        )
    settled = [
        replace(report, findings=(SPARED,)) if report.status == HostStatus.OK else report
        for report in reports
        if report.name not in goals
    ]
    going = [session for session in sessions if session.name in goals]
    return converge(run, goals, going, settled, yes=yes, as_json=as_json)


def rollback(limits: Limits, parallel: int, message: str, to: int | None, *, yes: bool, as_json: bool) -> int:
    run = Run(limits, parallel, message=message)
    goal = Rollback(to, catalogue=catalogue_for_going_back(run.root))
    if to is None:
        return undo_last_run(run, goal, yes=yes, as_json=as_json)
    return converge(run, {host.name: goal for host in run.hosts}, run.sessions(), yes=yes, as_json=as_json)


def remove(limits: Limits, parallel: int, message: str, *, yes: bool, as_json: bool) -> int:
    run = Run(limits, parallel, message=message)
    return converge(
        run, {host.name: Remove() for host in run.hosts}, run.sessions(), yes=yes, as_json=as_json
    )
