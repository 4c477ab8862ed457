"""Steps that install and remove packages. Only what we installed is ever removed."""

from __future__ import annotations

import json
import os

from rocmfleet.host import files
from rocmfleet.host import state as store
from rocmfleet.host.commands import attempt, run
from rocmfleet.host.probe import link, names, packages
from rocmfleet.host.wire import HostError, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.state import State

LOCK_SECONDS = 300


def fetch_key(url: str) -> str:
    from urllib.request import urlopen

    try:
        with urlopen(url, timeout=30) as response:
            return str(response.read(1 << 20).decode(errors="replace"))
    except OSError as error:
        raise HostError(
            f"The repository's key could not be fetched from {url}: {error}",
            "Check the host's network, or set `mirror` and `key`.",
            "refused",
        ) from None


def preview(request: str) -> str:
    """What installing would do with the given repository files, tried in a private folder."""
    wanted = json.loads(request)
    with files.scratch() as folder:
        os.chmod(folder, 0o755)  # apt downloads as an unprivileged user.
        simulate = resolve(wanted["manager"] + ".simulate")
        return json.dumps(simulate(folder, wanted["files"], wanted["names"]))


def erase(manager: str, leaving: list[str]) -> None:
    had_opt = os.path.isdir("/opt")
    if leaving:
        resolve(manager + ".erase")(leaving)
    if had_opt:  # dpkg deletes it with the last package in it.
        os.makedirs("/opt", exist_ok=True)


def install(state: State, manager: str, wanted: list[str], arriving: list[str]) -> None:
    from rocmfleet.host.occupancy import kfd_users

    if kfd_users(""):
        raise HostError("A job has started on the GPU.", "Run again when it ends.", "deferred")
    present = resolve(manager + ".present")
    before = present() - set(state["packages"])
    earlier = set(state["packages"])
    state["packages"].update({name: False for name in arriving if name not in before | earlier})
    state["packages"].update({name: True for name in wanted if name not in before})
    store.save(state)
    try:
        resolve(manager + ".install")(wanted)
    except HostError:
        # A module that fails to build leaves its package half installed, and apt stuck for all.
        broken = {line.split()[0] for line in packages("").splitlines() if not line.endswith(" installed")}
        erase(manager, sorted(present().intersection(state["packages"]) - (earlier - broken)))
        state["packages"] = {name: state["packages"][name] for name in earlier}
        raise
    store.forget(state, "owed", "packages")


def remove(state: State, manager: str, wanted: list[str]) -> None:
    """Remove what we installed, except what is still wanted or anything else has come to need."""
    ours = {name: state["packages"][name] for name in resolve(manager + ".present")() & {*state["packages"]}}
    spare = {name: named for name, named in ours.items() if name not in wanted}
    leaving = resolve(manager + ".unneeded")(spare) if spare else []
    erase(manager, leaving)
    state["packages"] = {name: name in wanted for name in ours if name not in leaving}
    store.forget(state, "owed", "packages")


def alternative(path: str) -> str:
    """The name under which update-alternatives manages the link, if it does."""
    folder, name = os.path.split(link(path))
    return name if folder == "/etc/alternatives" else ""


def note_link(state: State, path: str) -> None:
    """Remember where ROCm's link led, before a package's script moves it."""
    if not state["rocm_link"]:
        name = alternative(path)
        automatic = bool(name) and "auto" in run("update-alternatives", "--display", name)[:80]
        target = link("/etc/alternatives/" + name) if name else link(path)
        state["rocm_link"] = {"link": path, "target": target, "automatic": automatic}
        store.save(state)


def point_link(state: State, path: str, target: str) -> None:
    name = alternative(path)
    if name and not attempt("update-alternatives", "--set", name, target).status:
        return
    if os.path.isdir(path) and not os.path.islink(path):
        raise HostError(f"{path} is a folder, so it cannot point to {target}.", "Move it away.")
    files.point(path, target)


def restore_link(state: State) -> None:
    path, target = state["rocm_link"]["link"], state["rocm_link"]["target"]
    if alternative(path) and (state["rocm_link"]["automatic"] or not target):
        run("update-alternatives", "--auto", alternative(path))
    elif target:
        point_link(state, path, target)
    elif os.path.islink(path):
        files.discard(path)
    state["rocm_link"] = {}


def overwritten(_: str) -> str:
    """Runtime libraries under /opt/rocm that differ from their package, and copies beside them."""
    folder = os.path.realpath("/opt/rocm/lib")
    found = []
    for name in names(folder):
        path = f"{folder}/{name}"
        if not name.startswith(("libhsa-runtime64", "libamdhip64")) or os.path.islink(path):
            continue
        if name.endswith((".backup", ".bak", ".orig")):
            found.append(path)
            continue
        owner = attempt("dpkg-query", "--search", path)
        if owner.status:
            report = attempt("rpm", "--verify", "--file", path).output
        else:
            report = attempt("dpkg", "--verify", owner.output.partition(":")[0]).output
        found += [path for line in report.splitlines() if line.endswith(path) and line[2] == "5"]
    return "\n".join(found)
