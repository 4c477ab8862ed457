"""Patched runtimes: each in a prefix of its own, with one link to the active one."""

from __future__ import annotations

import ctypes
import functools
import os
import pwd
import re

from rocmfleet.host import files, paths
from rocmfleet.host.commands import attempt, run
from rocmfleet.host.edits import make_folder
from rocmfleet.host.probe import link, names, peek, read, signature, which
from rocmfleet.host.wire import HostError, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.state import State

LIBRARY_FOLDERS = ("lib", "lib64")
# Every process prefers the runtime's libraries, so it must hold none that these need.
ESSENTIAL = ("sshd", "sudo", "sh", "bash", "python3", "systemctl", "kmod")
AT_FDCWD, RENAME_EXCHANGE = -100, 2


def identity(path: str) -> str:
    info = os.lstat(path)
    content = "-"
    if os.path.islink(path):
        content = os.fsencode(os.readlink(path)).hex()
    elif os.path.isfile(path):
        with open(path, "rb") as file:
            content = files.digest(file)
    return f"{info.st_mode:o}:{info.st_uid}:{content}"


def libraries(prefix: str) -> list[str]:
    """The shared libraries that the dynamic linker would find there, links included."""
    found = []
    for folder in LIBRARY_FOLDERS:
        for name in names(f"{prefix}/{folder}"):
            path = f"{prefix}/{folder}/{name}"
            if ".so" in name and os.path.isfile(path):
                with open(path, "rb") as file:
                    if file.read(4) == b"\x7fELF":
                        found.append(path)
    return found


def refusal(problem: str, hint: str) -> HostError:
    return HostError(f"The runtime {problem}; it was not switched on.", hint, "refused")


def require_harmless(prefix: str) -> None:
    shipped = {os.path.basename(path) for path in libraries(prefix)}
    if not shipped:
        raise refusal("has no shared library in lib/ or lib64/", "Pack an install prefix.")
    needs = attempt("ldd", *filter(None, map(which, ESSENTIAL))).output
    for name in sorted(shipped.intersection(needs.split())):
        raise refusal(
            f"holds {name}, which logins need",
            "Leave system libraries out of the archive: every program would get this copy.",
        )


def require_fit(_: State, name: str, rocm: str) -> None:
    """Refuse a runtime for another ROCm release, or one that this host cannot load."""
    prefix = f"{paths.RUNTIMES}/{name}"
    built_for = peek(prefix + "/.info/version")
    if rocm and built_for and re.split(r"\D", built_for)[:2] != rocm.split(".")[:2]:
        raise refusal(
            f"was built for ROCm {built_for}, and the host has {rocm}", "Build it for this release."
        )
    search = [f"{prefix}/{folder}" for folder in LIBRARY_FOLDERS]
    env = {**os.environ, "LD_LIBRARY_PATH": ":".join([*search, "/opt/rocm/lib", "/opt/rocm/core/lib"])}
    # Not as root: a hand-made /opt/rocm often belongs to whoever built it.
    nobody = functools.partial(resolve("jobs.become"), pwd.getpwnam("nobody"))
    outcome = attempt(
        "ldd", *sorted({os.path.realpath(path) for path in libraries(prefix)}), env=env, preexec_fn=nobody
    )
    for line in (outcome.errors + outcome.output).splitlines():
        if "not found" in line or "not a dynamic executable" in line:
            raise refusal(
                f"cannot load here ({line.strip().replace(prefix + '/', '')})",
                "Build it on this OS release, and install the libraries that it needs.",
            )


def exchange(one: str, other: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(AT_FDCWD, one.encode(), AT_FDCWD, other.encode(), RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), other)


def install(state: State, name: str, sha256: str, space: int) -> None:
    prefix = f"{paths.RUNTIMES}/{name}"
    files.require_space(paths.RUNTIMES, space)
    make_folder(state, paths.RUNTIMES)
    files.require_trusted(paths.RUNTIMES)
    files.sweep(paths.RUNTIMES)
    with files.scratch(paths.RUNTIMES) as folder:
        os.mkdir(folder + "/new")
        with resolve("archive.received")(sha256, folder) as file:
            resolve("archive.unpack")(file, folder + "/new")
        staged = resolve("archive.top_folder")(folder + "/new", LIBRARY_FOLDERS)
        require_harmless(staged)
        # Made now, or the next ldconfig would add them and that would look like drift.
        run("ldconfig", "-n", *{os.path.dirname(path) for path in libraries(staged)})
        rows = []
        for inside, folders, entries in os.walk(staged):
            for path in (f"{inside}/{entry}" for entry in folders + entries):
                if not os.path.realpath(path).startswith(staged):
                    raise refusal(f"links outside itself at {path[len(staged) + 1 :]}", "Repack it.")
                if not os.path.islink(path):
                    files.sync(path)
                rows.append(f"{signature(path)} {identity(path)} {path[len(staged) + 1 :]}")
        os.makedirs(paths.MANIFESTS, 0o700, exist_ok=True)
        files.write(f"{paths.MANIFESTS}/{name}", os.fsencode("\0".join(rows)), 0o600)
        if os.path.isdir(prefix):
            exchange(staged, prefix)
        else:
            files.commit(staged, prefix)


def switch(_: State, name: str | None) -> None:
    """Running jobs keep the files that they have mapped; new ones get the other prefix."""
    if name:
        files.point(paths.RUNTIME, f"{paths.RUNTIMES}/{name}")
    elif link(paths.RUNTIME).startswith(paths.RUNTIMES + "/"):
        files.discard(paths.RUNTIME)


def prune(needed: list[str]) -> None:
    for name in {*names(paths.RUNTIMES), *names(paths.MANIFESTS)}:
        if name not in needed and link(paths.RUNTIME) != f"{paths.RUNTIMES}/{name}":
            files.discard(f"{paths.MANIFESTS}/{name}")
            files.discard_tree(f"{paths.RUNTIMES}/{name}")


def altered() -> list[str]:
    """Files of the active runtime that differ from the archive, by hashing every one."""
    prefix = link(paths.RUNTIME)
    manifest = read(f"{paths.MANIFESTS}/{os.path.basename(prefix)}") or ""
    rows = [row.split(" ", 2) for row in manifest.split("\0") if row]
    return [
        path
        for _, known, path in rows
        if not os.path.lexists(f"{prefix}/{path}") or identity(f"{prefix}/{path}") != known
    ]
