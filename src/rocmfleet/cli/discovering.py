"""The `discover` command."""

from dataclasses import replace

from rocmfleet.cli.invocation import Run
from rocmfleet.cli.output import Output
from rocmfleet.cli.reading import Limits
from rocmfleet.fleet.inventory import hosts as inventory
from rocmfleet.fleet.session import Session
from rocmfleet.fleet.workspace import first_profiles
from rocmfleet.fleet.workspace.folder import folder_at
from rocmfleet.plan.model.results import Finding, Level
from rocmfleet.problems import InputError, Problem
from rocmfleet.report import terminal
from rocmfleet.report.model import HostReport, described


def discover(limits: Limits, parallel: int, as_json: bool) -> int:
    run, profiles = Run(limits, parallel), {}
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
