"""Patched runtimes: each in a prefix of its own, with one link to the active one."""

from __future__ import annotations

import functools
import os
import re

from rocmfleet.host import paths
from rocmfleet.host.checks import accounts
from rocmfleet.host.errors import HostError, RefusedError
from rocmfleet.host.probe import manifests
from rocmfleet.host.probe.software import active_runtime, recorded_runtimes
from rocmfleet.host.reading import peek, which
from rocmfleet.host.records import State
from rocmfleet.host.store import state as store
from rocmfleet.host.system import archive, files, trees
from rocmfleet.host.system.commands import attempt, run
from rocmfleet.host.system.libraries import LIBRARY_FOLDERS, libraries
from rocmfleet.host.system.owned_files import make_folder, not_ours

# Every process prefers the runtime's libraries, so it must hold none that these need.
ESSENTIAL = ("sshd", "sudo", "sh", "bash", "python3", "systemctl", "kmod")


def refusal(problem: str, hint: str) -> HostError:
    return RefusedError(f"The runtime {problem}; it was not switched on.", hint)


def require_harmless(prefix: str) -> None:
    """Refuse a runtime with no library, or with one that logins need."""
    shipped = {os.path.basename(path) for path in libraries(prefix)}
    if not shipped:
        raise refusal("has no shared library in lib/ or lib64/", "Pack an install prefix.")
    needs = attempt("ldd", *filter(None, map(which, ESSENTIAL))).output
    for name in sorted(shipped.intersection(needs.split())):
        raise refusal(
            f"holds {name}, which logins need",
            "Leave system libraries out of the archive: every program would get this copy.",
        )


def fits_rocm(built_for: str, rocm: str) -> bool:
    """Whether a runtime that was built for one ROCm release may be used with another: X.Y has to match."""
    return re.split(r"\D", built_for)[:2] == re.split(r"\D", rocm)[:2]


def require_fit(_: State, name: str, rocm: str) -> None:
    """Refuse a runtime for another ROCm release, or one that this host cannot load."""
    prefix = f"{paths.RUNTIMES}/{name}"
    built_for = peek(prefix + "/.info/version")
    if rocm and built_for and not fits_rocm(built_for, rocm):
        raise refusal(
            f"was built for ROCm {built_for}, and the host has {rocm}", "Build it for this release."
        )
    search = [f"{prefix}/{folder}" for folder in LIBRARY_FOLDERS]
    env = {**os.environ, "LD_LIBRARY_PATH": ":".join([*search, "/opt/rocm/lib", "/opt/rocm/core/lib"])}
    # Not as root: a hand-made /opt/rocm often belongs to whoever built it.
    nobody = functools.partial(accounts.become, accounts.nobody())
    outcome = attempt(
        "ldd", *sorted({os.path.realpath(path) for path in libraries(prefix)}), env=env, preexec_fn=nobody
    )
    for line in (outcome.errors + outcome.output).splitlines():
        if "not found" in line or "not a dynamic executable" in line:
            raise refusal(
                f"cannot load here ({line.strip().replace(prefix + '/', '')})",
                "Build it on this OS release, and install the libraries that it needs.",
            )


def install(state: State, name: str, sha256: str, space: int) -> None:
    """Receive and unpack a runtime, or mend the copy that is there. It is not switched on."""
    store.sweep(state)
    files.require_space(paths.RUNTIMES, space)
    make_folder(state, paths.RUNTIMES)
    with store.scratch(state, paths.RUNTIMES) as folder:
        os.mkdir(folder + "/new")
        with archive.received(sha256, folder) as file:
            archive.unpack(file, folder + "/new")
        staged = archive.top_folder(folder + "/new", LIBRARY_FOLDERS)
        require_harmless(staged)
        # Made now, or the next ldconfig would add them and that would look like drift.
        run("ldconfig", "-n", *{os.path.dirname(path) for path in libraries(staged)})
        for entry in manifests.entries(staged):
            if not os.path.realpath(f"{staged}/{entry}").startswith(staged):
                raise refusal(f"links outside itself at {entry}", "Repack it.")
        trees.place(staged, f"{paths.RUNTIMES}/{name}", f"{paths.MANIFESTS}/{name}")


def switch(_: State, name: str | None) -> None:
    """Point the link at a runtime, or with None delete it. Running jobs keep what they have mapped."""
    if os.path.lexists(paths.RUNTIME) and not active_runtime():
        if name:
            raise not_ours(paths.RUNTIME)
    elif name:
        files.point(paths.RUNTIME, f"{paths.RUNTIMES}/{name}")
    else:
        files.discard(paths.RUNTIME)


def prune(needed: list[str]) -> None:
    """Delete our runtimes that are neither active nor needed."""
    for name in set(recorded_runtimes()) - {*needed, active_runtime()}:
        trees.remove(f"{paths.RUNTIMES}/{name}", f"{paths.MANIFESTS}/{name}")
