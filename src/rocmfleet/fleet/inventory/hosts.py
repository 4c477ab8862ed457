"""The hosts of a fleet folder, as pyinfra reads them."""

import resource
import traceback
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from pyinfra.api.config import Config
from pyinfra.api.host import Host
from pyinfra.api.inventory import Inventory
from pyinfra.api.state import State
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.context import ctx_config, ctx_inventory, ctx_state
from pyinfra_cli.inventory import make_inventory

from rocmfleet.fleet.transport import ssh
from rocmfleet.host.records import Limit
from rocmfleet.problems import InputError, Problem, suggest

ANSIBLE_NAMES = ("hosts.ini", "hosts.yaml", "hosts.yml", "hosts")
SECONDS_KEYS: dict[str, tuple[Limit, ...]] = {
    "step_timeout": ("rebuild", "slow"),
    "trial_timeout": ("trial",),
}


def python_problem(error: BaseException, root: Path) -> Problem:
    """pyinfra wraps what an inventory or data file raised; the line is in the original."""
    cause = getattr(error, "exception", None) or error.__context__ or error
    if isinstance(cause, SyntaxError):
        return Problem(f"{cause.filename}:{cause.lineno}".removeprefix(f"{root}/"), f"{cause.msg}.")
    frames = [
        frame
        for frame in traceback.extract_tb(cause.__traceback__)
        if Path(frame.filename).parent.name in ("inventory", "group_data")
    ]
    where = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "inventory"
    return Problem(where.removeprefix(f"{root}/"), f"{type(cause).__name__}: {cause}")


def read(source: str, **options: Any) -> Inventory:
    """As pyinfra would, except that a folder stands for the inventory file in it."""
    ssh.install()
    folder, root = Path(source), Path(options.get("cwd") or ".")
    if folder.is_dir():
        listing = next(
            (folder / name for name in ("hosts.py", *ANSIBLE_NAMES) if (folder / name).is_file()), None
        )
        if not listing:
            raise InputError(Problem(source, "It has no hosts.py.", "Run `rocmfleet init .`."))
        source = str(listing)
    try:
        if folder.is_dir() and not source.endswith(".py"):
            from rocmfleet.fleet.inventory import ansible

            inventory = ansible.inventory(Path(source), root, options.get("override_data"))
        else:
            inventory = make_inventory(source, **options)
    except InputError:
        raise
    except Exception as error:
        raise InputError(python_problem(error, root)) from None
    for host in inventory:
        if host.connector_cls is SSHConnector:
            host.connector_cls = ssh.FleetConnector
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    return inventory


def select(inventory: Inventory, limits: Sequence[str]) -> list[Host]:
    """A limit is a group, a name or a glob, or several with commas between."""
    hosts = list(inventory)
    if not hosts:
        raise InputError(Problem("inventory", "There are no hosts.", "List them in inventory/hosts.py."))
    chosen = set() if limits else set(hosts)
    for pattern in (part.strip() for limit in limits for part in limit.split(",")):
        matching = (
            hosts
            if pattern == "all"
            else inventory.groups.get(pattern) or [host for host in hosts if fnmatch(host.name, pattern)]
        )
        if not matching:
            known = [*inventory.groups, *(host.name for host in hosts)]
            raise InputError(
                Problem("--limit", f"No host or group matches `{pattern}`.", suggest(pattern, known))
            )
        chosen.update(matching)
    return [host for host in hosts if host in chosen]


def profile_name(host: Host) -> str:
    return str(host.data.get("profile") or host.name.removeprefix("@"))


def limits_of(host: Host) -> dict[Limit, int]:
    given = {key: value for key in SECONDS_KEYS if (value := host.data.get(key)) is not None}
    for key, value in given.items():
        if not str(value).isdecimal() or not int(value):
            raise InputError(
                Problem(f"host {host.name}", f"`{key}` is {value!r}.", "Give a number of seconds.")
            )
    return {limit: int(value) for key, value in given.items() for limit in SECONDS_KEYS[key]}


def load(root: Path, limits: Sequence[str] | None, *, connecting: bool = True) -> list[Host]:
    """For the `rocmfleet` command, which sets up what the `pyinfra` command otherwise would.

    With `limits` None it gives every host, and an inventory with none is no error.
    """
    if not (root / "inventory").is_dir():
        raise InputError(
            Problem(
                str(root),
                "This is not a fleet folder: it has no inventory/.",
                "Change to one, or make one with `rocmfleet init DIR`.",
            )
        )
    state, config = State(), Config()
    state.cwd = str(root)
    ctx_state.set(state)
    ctx_config.set(config)
    inventory = read(str(root / "inventory"), cwd=str(root))
    ctx_inventory.set(inventory)
    hosts = list(inventory) if limits is None else select(inventory, limits)
    for host in hosts:
        limits_of(host)
    if connecting:
        try:
            state.init(inventory, config)
        except Exception as error:
            raise InputError(Problem("inventory", str(error))) from None
    return hosts
