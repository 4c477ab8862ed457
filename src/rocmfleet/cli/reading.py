"""The commands that change nothing on a host."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rocmfleet.cli.invocation import Run
from rocmfleet.cli.output import Output
from rocmfleet.fleet import verification
from rocmfleet.fleet.parallel import guarded
from rocmfleet.fleet.session import Session
from rocmfleet.fleet.workspace import snapshots
from rocmfleet.plan.model.results import NOT_PASSED
from rocmfleet.problems import InputError, Problem
from rocmfleet.report import terminal
from rocmfleet.report.model import HistoryRow, HostReport, described, report_of

Limits = tuple[str, ...]


def plan(limits: Limits, parallel: int, as_json: bool, retry: bool, saved: Path | None) -> int:
    run = Run(limits, parallel, connecting=not saved)
    goals = run.goals(retry=retry)

    def offline(name: str, folder: Path) -> HostReport:
        return guarded(
            name,
            lambda: report_of(
                name, snapshots.plan_offline(goals[name], snapshots.load(folder, name), run.store)
            ),
        )

    if saved:
        reports = [offline(name, saved) for name in goals]
    else:
        reports = run.visit(lambda session: report_of(session.name, session.plan(goals[session.name])))
    return Output(as_json).finish(reports, terminal.changes(reports), terminal.remarks(reports))


def status(limits: Limits, parallel: int, save: Path | None, **outputs: Any) -> int:
    run, output = Run(limits, parallel), Output(**outputs)
    goals = run.goals()
    try:
        if save:
            save.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(Problem(str(save), f"{error.strerror}.")) from None

    def look(session: Session) -> HostReport:
        planned = session.plan(goals[session.name])
        if save:
            answers = session.ask(snapshots.likely_questions(planned.snapshot))
            snapshots.save(save, session.name, planned.snapshot.with_answers(answers))
        return report_of(session.name, planned, with_driver=True)

    reports = run.visit(look)
    return output.finish(
        reports, terminal.overview(reports), terminal.remarks(reports, NOT_PASSED), judging=True
    )


def verify(limits: Limits, parallel: int, soak: float, **outputs: Any) -> int:
    run, output = Run(limits, parallel), Output(**outputs)
    goals = run.goals()
    reports = run.visit(lambda session: verification.prove(session, goals[session.name], soak))
    return output.finish(
        reports, terminal.matrix(reports), terminal.remarks(reports, NOT_PASSED), judging=True
    )


def history(limits: Limits, parallel: int, as_json: bool) -> int:
    def recall(session: Session) -> HostReport:
        snapshot = session.look()
        kept = {0, *map(int, snapshot.state["generations"])}
        entries = tuple(
            HistoryRow(
                when=entry["when"],
                who=entry["who"],
                what=entry["what"],
                generation=entry["generation"],
                kept=entry["generation"] in kept,
                commit=entry["commit"] or None,
                uncommitted=entry["has_edits"],
                message=entry["message"] or None,
            )
            for entry in snapshot.state["history"]
        )
        return replace(
            described(session.name, snapshot), generation=snapshot.state["current"], history=entries
        )

    reports = Run(limits, parallel).visit(recall)
    return Output(as_json).finish(reports, terminal.history(reports), terminal.remarks(reports))
