"""The `build` command."""

from collections import defaultdict
from pathlib import Path

from gevent.lock import RLock

from rocmfleet.cli.invocation import Run
from rocmfleet.cli.output import Output
from rocmfleet.fleet.session import Session
from rocmfleet.fleet.workspace import artifacts, build_cache
from rocmfleet.fleet.workspace.folder import folder_at
from rocmfleet.host.recipes import platform as platform_of_host
from rocmfleet.plan.model.results import Finding, Level
from rocmfleet.problems import InputError, Problem
from rocmfleet.report import terminal
from rocmfleet.report.model import HostReport

GROUP = "builders"


def build(names: tuple[str, ...], limits: tuple[str, ...], parallel: int, as_json: bool) -> int:
    folder = folder_at(Path.cwd())
    folder.assign({}, () if names else folder.library.paths)
    recipes = [folder.recipe(name, "build") for name in names or list(folder.recipes)]
    if not recipes:
        raise InputError(Problem("build", "No profile uses a recipe.", "Name one."))
    run = Run(limits, parallel)
    run.store = folder.store
    if not limits:
        run.hosts = [host for host in run.hosts if GROUP in host.groups]
    if not run.hosts:
        raise InputError(
            Problem(
                "build",
                "No build host is named.",
                f"Give --on HOST, or add a group `{GROUP}` to the inventory.",
            )
        )
    for problem in filter(
        None, (artifacts.mismatch(archive) for recipe in recipes for archive in recipe.archives)
    ):
        raise InputError(problem)
    turns: dict[str, RLock] = defaultdict(RLock)

    def on_host(session: Session) -> HostReport:
        session.connection.as_root = False
        platform, notes = session.connection.call(platform_of_host), []
        with turns[platform]:
            for recipe in recipes:
                cached = artifacts.built(run.root, recipe, platform)
                archive = cached or build_cache.build(session, recipe, platform)
                session.connection.end_command()
                notes.append(
                    Finding(
                        Level.NOTE,
                        f"{'Already built' if cached else 'Built'}: {archive.path.relative_to(run.root)}",
                    )
                )
        return HostReport(session.name, findings=tuple(notes))

    reports = run.visit(on_host, verbose=True)
    return Output(as_json).finish(reports, terminal.remarks(reports))
