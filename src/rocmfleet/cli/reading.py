"""The commands that change nothing on a host."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rocmfleet.cli.output import Output
from rocmfleet.cli.run import Run
from rocmfleet.fleet import inventory, snapshots, verification
from rocmfleet.fleet.folder import folder_at
from rocmfleet.fleet.runs import guarded
from rocmfleet.fleet.session import Session, settle
from rocmfleet.host import paths
from rocmfleet.host.probe import GPU_MODULES
from rocmfleet.plan.results import Finding
from rocmfleet.plan.snapshot import Snapshot
from rocmfleet.problems import InputError, Problem
from rocmfleet.report import terminal
from rocmfleet.report.model import HostReport, described, report_of

Limits = tuple[str, ...]
UNSETTLED = ("failed", "not-checked", "awaiting-reboot")


def plan(limits: Limits, as_json: bool, retry: bool, saved: Path | None) -> int:
    run = Run(limits, connecting=not saved)
    goals = run.goals(retry=retry)

    def offline(name: str, folder: Path) -> HostReport:
        return guarded(
            name,
            lambda: report_of(name, settle(goals[name], snapshots.load(folder, name), run.store, None)),
            dict,
        )

    if saved:
        reports = [offline(name, saved) for name in goals]
    else:
        reports = run.visit(lambda session: report_of(session.name, session.plan(goals[session.name])))
    return Output(as_json).finish(reports, terminal.changes(reports), terminal.remarks(reports))


def save_snapshot(session: Session, folder: Path) -> None:
    """With the answers that a changed profile is likely to need."""
    snapshot = Snapshot(session.facts)
    likely = [f"modinfo {kernel} {module}" for kernel in snapshot.kernels for module in GPU_MODULES]
    noted = {held["signature"] for held in snapshot.state["images"].values()}
    likely += [
        f"image {name}"
        for name, kernel in snapshot.kernels.items()
        if kernel.image_signature not in {"", *noted}
    ]
    likely += [
        "space /boot",
        "space " + paths.RUNTIMES,
        "secure-boot",
        "sourcing",
        *(["grub"] if snapshot["grub-menu"] else []),
    ]
    snapshots.save(
        folder, session.name, session.facts | session.ask([one for one in likely if one not in session.facts])
    )


def status(limits: Limits, save: Path | None, **outputs: Any) -> int:
    run, output = Run(limits), Output(**outputs)
    goals = run.goals()
    try:
        if save:
            save.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(Problem(str(save), f"{error.strerror}.")) from None

    def look(session: Session) -> HostReport:
        found = session.plan(goals[session.name])
        if save:
            save_snapshot(session, save)
        return report_of(session.name, found, status=True)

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
        entries = tuple({**entry, "kept": entry["generation"] in kept} for entry in snapshot.state["history"])
        return replace(
            described(session.name, snapshot), generation=snapshot.state["current"], history=entries
        )

    reports = Run(limits).visit(recall)
    return Output(as_json).finish(reports, terminal.history(reports), terminal.remarks(reports))


def discover(limits: Limits, as_json: bool) -> int:
    from rocmfleet.fleet import discover as writer

    run, found = Run(limits), {}
    folder = folder_at(run.root)

    def read(session: Session) -> HostReport:
        found[session.name], draft = writer.read(session, folder)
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
    written = writer.write(folder, {name: found[name] for name in names if name in found}, names)
    for index, report in enumerate(reports):
        if report.name in found:
            said = written.get(report.name, "It has a profile already, which was left as it is.")
            reports[index] = replace(
                report, profile=names[report.name], findings=(Finding("note", said), *report.findings)
            )
    closing = ["Read the files in profiles/, then run `rocmfleet plan`."] * bool(written)
    return Output(as_json).finish(reports, terminal.overview(reports), terminal.remarks(reports), closing)
