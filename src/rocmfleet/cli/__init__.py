"""The `rocmfleet` command. It only declares; each command loads what it needs when it runs."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from rocmfleet.cli import streams
from rocmfleet.cli.entry import loading, run

Command = TypeVar("Command", bound=Callable[..., Any])
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
# Each holds one socket. Most of a long run is waiting, on a reboot, a soak or a host that is off.
AT_ONCE = 512
MAX_MESSAGE = 500
FOLDER = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)


def duration(text: str | float) -> float:
    parts = re.findall(r"([0-9]+(?:\.[0-9]+)?)([smhd]?)", str(text))
    if not parts or "".join(map("".join, parts)) != str(text):
        raise ValueError(f"`{text}` is not a duration such as 90s, 20m or 1h30m")
    return sum(float(number) * UNITS[unit or "s"] for number, unit in parts)


def message(text: str) -> str:
    if len(text) > MAX_MESSAGE:
        raise ValueError(f"It has {len(text)} characters, and the history takes {MAX_MESSAGE}.")
    return text


def names_in(*folders: Path) -> Callable[[Any, Any, str], list[str]]:
    return lambda _, __, typed: sorted(
        path.stem for folder in folders for path in folder.glob(typed + "*.y*ml")
    )


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply_all(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_all


def seconds(flag: str, default: str, text: str) -> Callable[[Command], Command]:
    return click.option(
        flag, type=duration, metavar="DURATION", default=default, show_default=default != "0", help=text
    )


SHIPPED = Path(__file__).parent.parent / "fixes"
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")
limit = click.option(
    "--limit", "-l", "limits", multiple=True, metavar="HOSTS", help="Only these hosts, groups or globs."
)
parallel = click.option(
    "--parallel",
    type=click.IntRange(1),
    default=AT_ONCE,
    metavar="N",
    help="At most this many hosts at once.",
)
reaching: Callable[[Any], Any] = options(limit, parallel, as_json)
changing_options: Callable[[Any], Any] = options(
    reaching,
    click.option("--yes", "-y", is_flag=True, help="Do not ask."),
    click.option("--message", "-m", type=message, default="", metavar="TEXT", help="A line for the history."),
)
overwrite = click.option(
    "--overwrite", is_flag=True, help="With -y, also undo a change from a commit that this checkout lacks."
)
retry = click.option("--retry", is_flag=True, help="Offer a profile again to hosts that rolled it back.")
reporting: Callable[[Any], Any] = options(
    click.option("--html", type=FILE, help="Write a self-contained page."),
    click.option("--junit", type=FILE, help="Write JUnit XML."),
    click.option("--compare", type=FILE, help="Show before and after, against the --json of an earlier run."),
)


class Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        """Click prints `--help` and `--version` itself, and they can meet a full disk too."""
        try:
            return super().main(*arguments, **options)
        except OSError as error:
            streams.silence(1)
            sys.exit(f"{error.filename or 'The output'}: {error.strerror}.")


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rocmfleet")
@click.option(
    "--chdir", "-C", type=click.Path(exists=True, file_okay=False), help="The fleet folder, if not this one."
)
def main(chdir: str | None) -> None:
    """Provision AMD GPU workstations from profiles.

    Exit status: 0 fine; 1 a host failed, was refused or was unreachable; 2 bad input, nothing
    contacted; 3 something is pending or could not be checked; 130 interrupted.
    """
    if chdir:
        os.chdir(chdir)


@main.command()
@click.argument("directory", type=FOLDER)
def init(**given: Any) -> None:
    """Make a fleet folder with example profiles and no hosts."""
    with loading(with_pyinfra=False):
        from rocmfleet.cli.local import init as command
    run(command, given)


@main.command()
@reaching
def discover(**given: Any) -> None:
    """Write first profiles from what the hosts have."""
    with loading():
        from rocmfleet.cli.discovering import discover as command
    run(command, given)


@main.command()
@click.argument("name", required=False, shell_complete=names_in(Path("profiles")))
@as_json
def check(**given: Any) -> None:
    """Validate everything without connecting.

    With the NAME of a host or a profile, show it resolved, and where each value came from.
    """
    with loading():
        from rocmfleet.cli.local import check as command
    run(command, given)


@main.command()
@click.argument("name", required=False, shell_complete=names_in(SHIPPED / "catalogue", Path("fixes")))
@as_json
def fixes(**given: Any) -> None:
    """List the catalogue, or explain one fix."""
    with loading(with_pyinfra=False):
        from rocmfleet.cli.local import fixes as command
    run(command, given)


@main.command()
def schema() -> None:
    """Print the JSON Schema of profiles, for an editor."""
    with loading(with_pyinfra=False):
        from rocmfleet.cli.local import print_schema as command
    run(command, {})


@main.command()
@reaching
@retry
@click.option(
    "--from",
    "saved",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Use the snapshots of `status --save`, not the hosts.",
)
def plan(**given: Any) -> None:
    """Show what would change. Changes nothing."""
    with loading():
        from rocmfleet.cli.reading import plan as command
    run(command, given)


@main.command()
@changing_options
@retry
@overwrite
def apply(**given: Any) -> None:
    """Make the hosts match their profiles. Never reboots."""
    with loading():
        from rocmfleet.cli.changing import apply as command
    run(command, given)


@main.command()
@reaching
@reporting
@click.option("--save", type=FOLDER, help="Also save a snapshot of each host, for `plan --from`.")
def status(**given: Any) -> None:
    """Show the fleet at a glance."""
    with loading():
        from rocmfleet.cli.reading import status as command
    run(command, given)


@main.command()
@reaching
@reporting
@seconds("--soak", "0", "Repeat the workloads for this long.")
def verify(**given: Any) -> None:
    """Prove that the settings are live and the GPU works."""
    with loading():
        from rocmfleet.cli.reading import verify as command
    run(command, given)


@main.command("build")
@click.argument(
    "names", nargs=-1, metavar="[RECIPE]...", shell_complete=names_in(SHIPPED / "recipes", Path("recipes"))
)
@click.option(
    "--on",
    "limits",
    multiple=True,
    metavar="HOSTS",
    help="The build hosts. Default: the inventory's group `builders`.",
)
@parallel
@as_json
def build_runtimes(**given: Any) -> None:
    """Build patched runtimes: those named, or all that profiles use."""
    with loading():
        from rocmfleet.cli.build import build as command
    run(command, given)


@main.command()
@changing_options
@retry
@overwrite
@reporting
@click.option("--dry", is_flag=True, help="Show the waves, and who would be rebooted or deferred.")
@click.option(
    "--waves",
    default="1,25%,100%",
    show_default=True,
    help="Sizes of the waves after the canaries; the last repeats.",
)
@click.option(
    "--max-failures",
    default="0",
    show_default=True,
    help="Hosts (or a percentage) that may have failed, in this run or earlier ones, before it stops.",
)
@click.option(
    "--ignore-check",
    "ignored",
    multiple=True,
    metavar="NAME",
    help="Go on although this check fails or cannot run. It may be repeated.",
)
@seconds("--wait", "0", "Keep trying hosts that are busy or switched off for this long.")
@seconds("--reboot-timeout", "15m", "How long a host may take to come back.")
@seconds("--gpu-timeout", "2m", "How long its GPUs may then take to appear.")
def rollout(**given: Any) -> None:
    """Apply, reboot and verify, in waves."""
    with loading():
        from rocmfleet.cli.rolling_out import rollout as command
    run(command, given)


@main.command()
@changing_options
@click.option("--to", type=click.IntRange(0), help="A generation that `history` shows as kept.")
def rollback(**given: Any) -> None:
    """Undo the last run, on the hosts that it changed. Needs no profile."""
    with loading():
        from rocmfleet.cli.changing import rollback as command
    run(command, given)


@main.command()
@changing_options
def remove(**given: Any) -> None:
    """Go back to how the hosts were found. Needs no profile."""
    with loading():
        from rocmfleet.cli.changing import remove as command
    run(command, given)


@main.command()
@reaching
def history(**given: Any) -> None:
    """Show who changed what, and when."""
    with loading():
        from rocmfleet.cli.reading import history as command
    run(command, given)
