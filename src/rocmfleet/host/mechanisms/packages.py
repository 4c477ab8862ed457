"""Steps that install and remove packages. Only what we installed is ever removed."""

from __future__ import annotations

import io
import os
import re

from rocmfleet.host import triggers
from rocmfleet.host.errors import DeferredError, HostError, RefusedError
from rocmfleet.host.platforms.package_manager import Preview
from rocmfleet.host.platforms.registry import PACKAGE_MANAGERS
from rocmfleet.host.probe import facts, platforms, software
from rocmfleet.host.reading import link, which
from rocmfleet.host.records import RocmLink, State, Trigger
from rocmfleet.host.store import state as store
from rocmfleet.host.system import downloads, files, occupancy, package_locks
from rocmfleet.host.system.commands import attempt, run

ROCM_LINKS = ("/opt/rocm", "/opt/rocm/core")
MAX_KEY_BYTES = 1 << 20


def fetch_key(url: str) -> str:
    """A repository's signing key, through the proxy that its packages would come through."""
    key, manager = io.BytesIO(), PACKAGE_MANAGERS.get(platforms.package_manager(which, facts.os_release()))
    try:
        downloads.save(url, key, manager.proxy_for(url) if manager else "")
    except OSError as error:
        raise RefusedError(
            f"The repository's key could not be fetched from {url}: {error}",
            "Check the host's network, or set `mirror` and `key`.",
        ) from None
    return key.getvalue()[:MAX_KEY_BYTES].decode(errors="replace")


def preview(manager: str, repository_files: dict[str, str | None], wanted: list[str]) -> Preview:
    """What installing would do with the given repository files, tried in a private folder."""
    with files.scratch() as folder:
        os.chmod(folder, 0o755)  # apt downloads as an unprivileged user.
        return PACKAGE_MANAGERS[manager].simulate(folder, repository_files, wanted)


def erase(state: State, manager: str, leaving: list[str]) -> None:
    """Uninstall packages, and put back what goes with them although it is not theirs."""
    had_opt = os.path.isdir("/opt")
    hand_made = {path: link(path) for path in ROCM_LINKS if link(path) and not alternative(path)}
    if leaving:
        package_locks.wait()
        PACKAGE_MANAGERS[manager].erase(leaving, state["residual"])
        state["residual"] = [name for name in state["residual"] if name not in leaving]
    if had_opt:  # dpkg deletes it with the last package in it.
        os.makedirs("/opt", exist_ok=True)
    for path, target in hand_made.items():  # update-alternatives deletes any link of that name.
        if not os.path.lexists(path) and os.path.exists(os.path.join(os.path.dirname(path), target)):
            files.point(path, target)


def install(state: State, manager: str, wanted: list[str], arriving: list[str]) -> None:
    """Install the wanted packages, noting first which of those that are `arriving` will be ours."""
    if occupancy.gpu_users():
        raise DeferredError("A job has started on the GPU.", "Run again when it ends.")
    package_locks.wait()
    tool, ours_before = PACKAGE_MANAGERS[manager], set(state["packages"])
    theirs = tool.present() - ours_before
    state["packages"].update({name: False for name in arriving if name not in theirs | ours_before})
    state["packages"].update({name: True for name in wanted if name not in theirs})
    state["residual"] = sorted(tool.residual().intersection(state["packages"]).union(state["residual"]))
    store.save(state)
    try:
        tool.install(wanted)
    except DeferredError:
        raise
    except HostError:
        # A module that fails to build leaves its package half installed, and apt stuck for all.
        broken = {
            package["name"] for package in software.packages(manager, []) if package["status"] != "installed"
        }
        erase(state, manager, sorted(tool.present().intersection(state["packages"]) - (ours_before - broken)))
        state["packages"] = {name: state["packages"][name] for name in ours_before}
        raise
    store.forget(state["pending_triggers"], Trigger.PACKAGES)
    triggers.fire(state, Trigger.DAEMON_RELOAD)  # The packages' own scripts could not.


def remove(state: State, manager: str, wanted: list[str]) -> None:
    """Remove what we installed, except what is still wanted or anything else has come to need."""
    tool = PACKAGE_MANAGERS[manager]
    ours = {name: state["packages"][name] for name in tool.present().intersection(state["packages"])}
    spare = {name: is_named for name, is_named in ours.items() if name not in wanted}
    leaving = tool.unneeded(spare) if spare else []
    erase(state, manager, leaving)
    state["packages"] = {name: name in wanted for name in ours if name not in leaving}
    store.forget(state["pending_triggers"], Trigger.PACKAGES)


def alternative(path: str) -> str:
    """The name under which update-alternatives manages the link, if it does."""
    folder, name = os.path.split(link(path))
    return name if folder == "/etc/alternatives" else ""


def note_link(state: State, path: str, target: str) -> None:
    """Remember where ROCm's link led, before a package's script or we move it to `target`."""
    noted = state["rocm_link"]
    if not noted:
        name = alternative(path)
        automatic = bool(name) and "auto" in run("update-alternatives", "--display", name)[:80]
        before = link("/etc/alternatives/" + name) if name else link(path)
        noted = state["rocm_link"] = {"link": path, "target": before, "automatic": automatic, "ours": []}
    if noted["ours"] is not None:
        noted["ours"] = sorted({*noted["ours"], target})
    store.save(state)


def point_link(_: State, path: str, target: str) -> None:
    name = alternative(path)
    if name and not attempt("update-alternatives", "--set", name, target).status:
        return
    if os.path.lexists(path) and not os.path.islink(path):
        raise HostError(f"{path} is not a link, so it cannot point to {target}.", "Move it away.")
    files.point(path, target)


def was_repointed(noted: RocmLink) -> bool:
    """Whether somebody has since made ROCm's link lead to an installation of their own choice."""
    now = os.path.realpath(noted["link"])
    if not os.path.exists(now):
        return False
    if noted["ours"] is None:  # The first release only ever pointed it at one of AMD's prefixes.
        return not re.fullmatch(r"/opt/rocm(/core)?-[0-9.]+", now)
    return now not in noted["ours"]


def restore_link(state: State) -> None:
    """Put ROCm's link back as it was found, unless somebody has pointed it elsewhere."""
    noted = state["rocm_link"]
    if noted and not was_repointed(noted):
        path, target = noted["link"], noted["target"]
        if alternative(path) and (noted["automatic"] or not target):
            run("update-alternatives", "--auto", alternative(path))
        elif target:
            point_link(state, path, target)
        elif os.path.islink(path):
            files.discard(path)
    state["rocm_link"] = None


def hand_patched_libraries() -> list[str]:
    """Runtime libraries under /opt/rocm that differ from their package, and copies beside them."""
    folder, patched = os.path.realpath("/opt/rocm/lib"), []
    for name in software.shared_names(folder):
        path = f"{folder}/{name}"
        is_plain_file = os.path.isfile(path) and not os.path.islink(path)
        if name.startswith(("libhsa-runtime64", "libamdhip64")) and is_plain_file:
            is_backup = name.endswith((".backup", ".bak", ".orig"))
            if is_backup or any(manager.is_altered(path) for manager in PACKAGE_MANAGERS.values()):
                patched.append(path)
    return patched
