"""Steps that install and remove packages. Only what we installed is ever removed."""

from __future__ import annotations

import json
import os
import re

from rocmfleet.host import files
from rocmfleet.host import state as store
from rocmfleet.host.commands import attempt, run
from rocmfleet.host.probe import packages, shared_names
from rocmfleet.host.reading import link
from rocmfleet.host.wire import HostError, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rocmfleet.host.state import State

LOCK_SECONDS = 300
ROCM_LINKS = ("/opt/rocm", "/opt/rocm/core")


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


def erase(state: State, manager: str, leaving: list[str]) -> None:
    """Uninstall packages, and put back what goes with them although it is not theirs."""
    had_opt = os.path.isdir("/opt")
    hand_made = {path: link(path) for path in ROCM_LINKS if link(path) and not alternative(path)}
    if leaving:
        resolve(manager + ".erase")(leaving, state["residual"])
        state["residual"] = [name for name in state["residual"] if name not in leaving]
    if had_opt:  # dpkg deletes it with the last package in it.
        os.makedirs("/opt", exist_ok=True)
    for path, target in hand_made.items():  # update-alternatives deletes any link of that name.
        if not os.path.lexists(path) and os.path.exists(os.path.join(os.path.dirname(path), target)):
            files.point(path, target)


def install(state: State, manager: str, wanted: list[str], arriving: list[str]) -> None:
    from rocmfleet.host.occupancy import kfd_users

    if kfd_users(""):
        raise HostError("A job has started on the GPU.", "Run again when it ends.", "deferred")
    present = resolve(manager + ".present")
    before = present() - set(state["packages"])
    earlier = set(state["packages"])
    state["packages"].update({name: False for name in arriving if name not in before | earlier})
    state["packages"].update({name: True for name in wanted if name not in before})
    residual = resolve(manager + ".residual")().intersection(state["packages"])
    state["residual"] = sorted(residual.union(state["residual"]))
    store.save(state)
    try:
        resolve(manager + ".install")(wanted)
    except HostError:
        # A module that fails to build leaves its package half installed, and apt stuck for all.
        broken = {line.split()[0] for line in packages("").splitlines() if not line.endswith(" installed")}
        erase(state, manager, sorted(present().intersection(state["packages"]) - (earlier - broken)))
        state["packages"] = {name: state["packages"][name] for name in earlier}
        raise
    store.forget(state, "owed", "packages")


def remove(state: State, manager: str, wanted: list[str]) -> None:
    """Remove what we installed, except what is still wanted or anything else has come to need."""
    ours = {name: state["packages"][name] for name in resolve(manager + ".present")() & {*state["packages"]}}
    spare = {name: named for name, named in ours.items() if name not in wanted}
    leaving = resolve(manager + ".unneeded")(spare) if spare else []
    erase(state, manager, leaving)
    state["packages"] = {name: name in wanted for name in ours if name not in leaving}
    store.forget(state, "owed", "packages")


def alternative(path: str) -> str:
    """The name under which update-alternatives manages the link, if it does."""
    folder, name = os.path.split(link(path))
    return name if folder == "/etc/alternatives" else ""


def note_link(state: State, path: str, target: str) -> None:
    """Remember where ROCm's link led, before a package's script or we move it to `target`."""
    if not state["rocm_link"]:
        name = alternative(path)
        automatic = bool(name) and "auto" in run("update-alternatives", "--display", name)[:80]
        before = link("/etc/alternatives/" + name) if name else link(path)
        state["rocm_link"] = {"link": path, "target": before, "automatic": automatic, "ours": []}
    if "ours" in state["rocm_link"]:
        state["rocm_link"]["ours"] = sorted({*state["rocm_link"]["ours"], target})
    store.save(state)


def point_link(_: State, path: str, target: str) -> None:
    name = alternative(path)
    if name and not attempt("update-alternatives", "--set", name, target).status:
        return
    if os.path.lexists(path) and not os.path.islink(path):
        raise HostError(f"{path} is not a link, so it cannot point to {target}.", "Move it away.")
    files.point(path, target)


def was_repointed(noted: dict[str, Any]) -> bool:
    """Whether somebody has since made ROCm's link lead to an installation of their own choice."""
    now = os.path.realpath(noted["link"])
    # Format 1 did not record where it pointed the link, only ever at one of AMD's prefixes.
    is_ours = now in noted["ours"] if "ours" in noted else re.fullmatch(r"/opt/rocm(/core)?-[0-9.]+", now)
    return os.path.exists(now) and not is_ours


def restore_link(state: State) -> None:
    """Put ROCm's link back as it was found, unless somebody has pointed it elsewhere."""
    noted = state["rocm_link"]
    path, target = noted["link"], noted["target"]
    if was_repointed(noted):
        pass
    elif alternative(path) and (noted["automatic"] or not target):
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
    for name in shared_names(folder):
        path = f"{folder}/{name}"
        if not name.startswith(("libhsa-runtime64", "libamdhip64")) or os.path.islink(path):
            continue
        if not os.path.isfile(path):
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
