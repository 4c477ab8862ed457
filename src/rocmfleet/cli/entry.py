"""Starting and ending a command: quick loading, Ctrl-C, and errors that belong to no host."""

import gc
import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, NoReturn

import click

from rocmfleet.cli import streams
from rocmfleet.problems import BAD_INPUT, INTERRUPTED, TROUBLE, InputError
from rocmfleet.text import plain

SHOW_CURSOR = "\x1b[?25h"


def interrupted(*_: object) -> None:
    if sys.stderr.isatty():
        sys.stderr.write(SHOW_CURSOR)
    sys.stderr.write(
        "\nInterrupted. A change that had begun runs to its end on its host; run again to carry on.\n"
    )
    sys.exit(INTERRUPTED)


def load_pyinfra() -> None:
    """Import pyinfra as its own command does, less a quarter of a second that serves nothing."""
    from importlib import metadata

    # gevent and pyinfra scan every installed package for plug-ins, thirty times over; once will do.
    scan = metadata.entry_points
    vars(metadata)["entry_points"] = scan().select
    import_module("pyinfra_cli")  # It patches the standard library for gevent, so it goes first.
    # paramiko loads this if it can, for a feature that pyinfra replaces.
    sys.modules["invoke"] = None  # type: ignore[assignment]
    import_module("paramiko")
    del sys.modules["invoke"]
    import_module("pyinfra")
    vars(metadata)["entry_points"] = scan


@contextmanager
def loading(*, with_pyinfra: bool = True) -> Iterator[None]:
    """Import a command's module in this. A fifth of the start-up would otherwise go on collecting garbage."""
    signal.signal(signal.SIGINT, interrupted)
    streams.prepare()
    gc.disable()
    if with_pyinfra:
        load_pyinfra()
    yield
    gc.freeze()
    gc.enable()


def outcome_of(command: Callable[..., int], given: dict[str, Any]) -> int:
    try:
        return command(**given)
    except InputError as error:
        with streams.writing_to(2):
            click.secho(plain(str(error)), fg="red", err=True)
        if given.get("as_json"):
            with streams.writing_to(1):
                click.echo(
                    json.dumps({"hosts": {}, "problems": [vars(problem) for problem in error.problems]})
                )
        return BAD_INPUT


def run(command: Callable[..., int], given: dict[str, Any]) -> NoReturn:
    """Run a command with the options that were given, and exit with its status."""
    try:
        status = outcome_of(command, given)
    except streams.OutputError as error:
        with suppress(streams.OutputError), streams.writing_to(2):
            click.secho(plain(str(error)), fg="red", err=True)
        status = TROUBLE
    gc.freeze()  # Or the exit would walk every object first.
    sys.exit(status)
