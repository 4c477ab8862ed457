"""What a fleet folder's config.py adds to the `pyinfra` command."""

import atexit
import gc
import signal
import sys
from pathlib import Path
from typing import Any

import click
from pyinfra.api.inventory import Inventory
from pyinfra.context import ctx_config, ctx_state
from pyinfra_cli import cli

from rocmfleet.fleet.inventory import hosts as inventory
from rocmfleet.fleet.workspace.folder import folder_at
from rocmfleet.problems import BAD_INPUT, INTERRUPTED, InputError, Problem
from rocmfleet.text import plain


def check_run(hosts: Inventory, options: dict[str, Any]) -> None:
    if options["dry"] and options["yes"]:
        raise InputError(
            Problem("--dry -y", "With -y pyinfra reads no host, so this would show nothing.", "Leave out -y.")
        )
    if options["no_wait"]:
        raise InputError(
            Problem("--no-wait", "With it pyinfra exits 0 although a host failed.", "Leave it out.")
        )
    excluded = set(inventory.select(hosts, options["exclude"])) if options["exclude"] else set()
    if any("," in limit for limit in options["limit"]):
        raise InputError(Problem("--limit", "pyinfra does not split it at commas.", "Repeat the option."))
    chosen = [host for host in inventory.select(hosts, options["limit"]) if host not in excluded]
    if not chosen:
        raise InputError(Problem("--exclude", "It leaves no host."))
    for host in chosen:
        inventory.limits_of(host)
    # Another deploy file in the folder need have nothing to do with profiles.
    if any(
        name.endswith(".py") and "provision()" in Path(name).read_text() for name in options["operations"]
    ):
        folder_at(Path.cwd()).assign({host.name: inventory.profile_name(host) for host in chosen})


def make_inventory(source: str, **keywords: Any) -> Inventory:
    options = click.get_current_context().params
    try:
        hosts = inventory.read(source, **keywords)
        if options["operations"][0].endswith(".py"):
            check_run(hosts, options)
    except InputError as error:
        click.secho(plain(str(error)), fg="red", err=True)
        sys.exit(BAD_INPUT)
    if options["fail_percent"] is None:
        # Without -y, pyinfra would stop to ask as soon as one host is switched off.
        ctx_config.get().FAIL_PERCENT = None
    return hosts


def interrupted(*_: object) -> None:
    """pyinfra would exit 0, and only once every host's operation had ended."""
    if ctx_state.get().initialised:
        ctx_state.get().pool.kill(block=False)
    sys.exit(INTERRUPTED)


def install() -> None:
    """Let `inventory` be a folder, check profiles before connecting, and refuse unknown host keys."""
    gc.freeze()  # What is loaded by now stays, so the collector need not walk it again and again.
    atexit.register(gc.freeze)
    vars(cli)["make_inventory"] = make_inventory
    signal.signal(signal.SIGINT, interrupted)
