"""The commands that change nothing on a host."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rocmfleet.cli.invocation import Run
from rocmfleet.cli.output import Output
from rocmfleet.fleet import verification
from rocmfleet.fleet.inventory import hosts as inventory
from rocmfleet.fleet.parallel import guarded
from rocmfleet.fleet.session import Session
from rocmfleet.fleet.workspace import first_profiles, snapshots
from rocmfleet.fleet.workspace.folder import folder_at
from rocmfleet.plan.model.results import Finding, Level, Result
from rocmfleet.problems import InputError, Problem
from rocmfleet.report import terminal
from rocmfleet.report.model import HistoryRow, HostReport, described, report_of

Limits = tuple[str, ...]
UNSETTLED = (Result.FAILED, Result.NOT_CHECKED, Result.AWAITING_REBOOT)


def plan(limits: Limits, as_json: bool, retry: bool, saved: Path | None) -> int:
    run = Run(limits, connecting=not saved)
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


def status(limits: Limits, save: Path | None, **outputs: Any) -> int:
    run, output = Run(limits), Output(**outputs)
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
        reports, terminal.overview(reports), terminal.remarks(reports, UNSETTLED), judging=True
    )


def verify(limits: Limits, soak: float, **outputs: Any) -> int:
    run, output = Run(limits), Output(**outputs)
    goals = run.goals()
    reports = run.visit(lambda session: verification.prove(session, goals[session.name], soak))
    return output.finish(
        reports, terminal.matrix(reports), terminal.remarks(reports, UNSETTLED), judging=True
    )


def history(limits: Limits, as_json: bool) -> int:
    def recall(session: Session) -> HostReport:
        snapshot = session.look()
        kept = {0, *map(int, snapshot.state["generations"])}
        entries = tuple(
            HistoryRow(
                entry["when"], entry["who"], entry["what"], entry["generation"], entry["generation"] in kept
            )
            for entry in snapshot.state["history"]
        )
        return replace(
            described(session.name, snapshot), generation=snapshot.state["current"], history=entries
        )

    reports = Run(limits).visit(recall)
    return Output(as_json).finish(reports, terminal.history(reports), terminal.remarks(reports))


def discover(limits: Limits, as_json: bool) -> int:
    run, profiles = Run(limits), {}
    folder = folder_at(run.root)

    def read(session: Session) -> HostReport:
        discovered = first_profiles.read(session, folder)
        profiles[session.name], draft = discovered.profile, discovered.draft
        return replace(described(session.name, draft.snapshot), findings=tuple(draft.findings))

    names = {host.name: inventory.profile_name(host) for host in run.hosts}
    for host, name in names.items():
        if "/" in name or name.startswith("."):
            raise InputError(
                Problem(
                    f"host {host}",
                    f"`{name}` cannot be a profile's file name.",
                    "Set `profile` in the inventory.",
                )
            )
    reports = run.visit(read)
    written = first_profiles.write(
        folder, {name: profiles[name] for name in names if name in profiles}, names
    )
    for index, report in enumerate(reports):
        if report.name in profiles:
            said = written.get(report.name, "It has a profile already, which was left as it is.")
            reports[index] = replace(
                report, profile=names[report.name], findings=(Finding(Level.NOTE, said), *report.findings)
            )
    closing = ["Read the files in profiles/, then run `rocmfleet plan`."] if written else []
    return Output(as_json).finish(reports, terminal.overview(reports), terminal.remarks(reports), closing)
