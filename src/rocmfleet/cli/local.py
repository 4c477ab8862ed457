"""The commands that reach no host."""

import shutil
import textwrap
from pathlib import Path

import click

from rocmfleet.cli.output import echo, echo_json
from rocmfleet.fixes.fix import catalogue
from rocmfleet.fleet.workspace import artifacts
from rocmfleet.fleet.workspace.folder import Folder, folder_at
from rocmfleet.host.errors import HostError
from rocmfleet.problems import InputError, Problem, suggest
from rocmfleet.profile import schema
from rocmfleet.profile.model import Archive
from rocmfleet.report import reference, terminal
from rocmfleet.text import count, plain

SKELETON = Path(__file__).parent.parent / "skeleton"


def init(directory: Path) -> int:
    lines = []
    has_inventory = any((directory / "inventory").glob("hosts*"))
    for source in sorted(path for path in SKELETON.rglob("*.*") if path.suffix in (".py", ".yaml")):
        target = directory / source.relative_to(SKELETON)
        if target.exists() or (has_inventory and target.name == "hosts.py"):
            if target.exists():
                lines.append(f"kept   {target}")
            continue
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        except OSError as error:
            raise InputError(Problem(str(target), f"{error.strerror}.")) from None
        lines.append(f"wrote  {target}")
    echo(
        [
            *lines,
            f"\nList your hosts in {directory / 'inventory/hosts.py'}, "
            "then run `rocmfleet discover` in that folder.",
        ]
    )
    return 0


def print_schema() -> int:
    echo((schema.FOLDER / "profile.json").read_text().splitlines())
    return 0


def fixes(name: str | None, as_json: bool) -> int:
    known = catalogue(Path.cwd())
    if name and name not in known:
        raise InputError(Problem("fixes", f"There is no fix `{name}`.", suggest(name, known)))
    chosen = [known[name]] if name else list(known.values())
    if as_json:
        facts = {fix.name: {"summary": fix.summary, **reference.fix_facts(fix)} for fix in chosen}
        echo_json(
            {
                "fixes": {
                    fix: {key.lower().replace(" ", "_"): text for key, text in told.items()}
                    for fix, told in facts.items()
                }
            }
        )
    elif name:
        width = min(100, shutil.get_terminal_size().columns)
        facts_told = (
            textwrap.fill(plain(text), width, initial_indent=f"{title:19}", subsequent_indent=" " * 19)
            for title, text in reference.fix_facts(chosen[0]).items()
        )
        echo([click.style(plain(f"{name}: {chosen[0].summary}"), bold=True), "", *facts_told])
    else:
        echo(
            [
                *terminal.table(
                    ["Fix", "Evidence", "What it does"],
                    ([fix.name, fix.evidence, fix.summary] for fix in chosen),
                ),
                "",
                "`rocmfleet fixes NAME` explains one.",
            ]
        )
    return 0


def file_problems(folder: Folder, runtimes: set[Archive]) -> list[Problem]:
    problems: list[Problem] = []
    for name in folder.recipe_paths:
        try:
            folder.recipe(name, "recipes")
        except InputError as error:
            problems += error.problems
    for archive in (Archive(path, sha256) for sha256, path in folder.store.offered.items()):
        if problem := artifacts.mismatch(archive):
            problems.append(problem)
        elif archive in runtimes and isinstance(listing := artifacts.listing(archive), HostError):
            problems.append(Problem(str(archive.path), listing.message, listing.hint))
    return problems


def check(name: str | None, as_json: bool) -> int:
    from rocmfleet.fleet.inventory import hosts as inventory

    folder = folder_at(Path.cwd())
    hosts = inventory.load(folder.root, None, connecting=False)
    wanted = {host.name: inventory.profile_name(host) for host in hosts}
    folder.assign(wanted, folder.library.paths)
    runtimes = {archive for profile in folder.library.paths if (archive := folder.profile(profile).archive)}
    if problems := file_problems(folder, runtimes):
        raise InputError(*problems)
    chosen = folder.library.stem(wanted.get(name, name)) if name else ""
    if name and chosen not in folder.library.paths:
        raise InputError(
            Problem(
                "check",
                f"There is no host or profile `{name}`.",
                suggest(name, {*wanted, *folder.library.paths}),
            )
        )
    rows = list(reference.resolved_rows(folder.library.merged(chosen))) if name else []
    if as_json:
        resolved = [dict(zip(("key", "value", "from"), row, strict=True)) for row in rows]
        echo_json(
            {
                "hosts": {host: {"profile": profile} for host, profile in wanted.items()},
                "problems": [],
                "resolved": resolved,
            }
        )
    elif name:
        echo(terminal.table(["Key", "Value", "From"], rows))
    else:
        echo(
            [
                f"{count(len(folder.library.paths), 'profile')} and {count(len(hosts), 'host')} "
                "are in order.",
                "`rocmfleet check NAME` shows a host's or a profile's values, and where each came from.",
            ]
        )
    return 0
