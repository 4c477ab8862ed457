"""Packages on Fedora and RHEL."""

from __future__ import annotations

import os
import re

from rocmfleet.host import files, paths
from rocmfleet.host.commands import attempt, run, tail
from rocmfleet.host.reading import names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

REPOSITORIES = os.path.dirname(paths.DNF_REPO)
INSTALL = ("install", "--setopt=install_weak_deps=False", "--best")


def installed(prefixes: tuple[str, ...]) -> str:
    layout = "%{NAME} %{VERSION}-%{RELEASE} installed\n"
    return run("rpm", "--query", "--all", "--queryformat", layout, *(one + "*" for one in prefixes))


def present() -> set[str]:
    return set(run("rpm", "--query", "--all", "--queryformat", "%{NAME}\n").split())


def simulate(folder: str, planned: dict[str, str | None], wanted: list[str]) -> dict[str, Any]:
    os.mkdir(folder + "/repos")
    for path in (f"{REPOSITORIES}/{name}" for name in names(REPOSITORIES)):
        if path not in planned:
            os.symlink(path, f"{folder}/repos/{os.path.basename(path)}")
    files.write(folder + "/repos/zz-rocmfleet.repo", (planned[paths.DNF_REPO] or "").encode())
    places = {"reposdir": "repos", "cachedir": "cache", "logdir": "log", "persistdir": "persist"}
    private = [f"--setopt={option}={folder}/{part}" for option, part in places.items()]
    # Declining the transaction gives status 1, as a failure does.
    status, output, errors = attempt("dnf", *private, "--assumeno", *INSTALL, *wanted, limit="slow")
    arriving = re.findall(r"^ (\S+)\s+(?:x86_64|aarch64|noarch)\s+(\S+)", output, re.MULTILINE)
    failed = status and "Operation aborted" not in output + errors
    return {"arriving": dict(arriving), "problem": tail(errors, 6) if failed else ""}


def install(wanted: list[str]) -> None:
    # dnf waits for its own lock; the deadline of a slow command bounds that.
    run("dnf", "--assumeyes", "--refresh", *INSTALL, *wanted, limit="slow")
    if "amdgpu-dkms" in wanted:
        run("dnf", "--assumeyes", "distro-sync", "amdgpu-dkms*", limit="slow")


def unneeded(spare: dict[str, bool]) -> list[str]:
    leaving = set(spare)
    while leaving:
        errors = attempt("rpm", "--erase", "--test", *leaving).errors
        needs = re.findall(r"^\s+(\S+).* is needed by", errors, re.MULTILINE)
        if not needs:
            break
        providers = attempt("rpm", "--query", "--queryformat", "%{NAME}\n", "--whatprovides", *needs)
        staying = leaving.intersection(providers.output.split())
        leaving = leaving - staying if staying else set()
    return sorted(leaving)


def residual() -> set[str]:
    """rpm keeps no record of a package that has been uninstalled."""
    return set()


def erase(leaving: list[str], _: list[str]) -> None:
    """Uninstall packages. rpm itself keeps an edited configuration file, as `.rpmsave`."""
    run("rpm", "--erase", "--test", *leaving)  # dnf would take dependent packages along.
    run("dnf", "--assumeyes", "--disablerepo=*", "remove", "--noautoremove", *leaving, limit="slow")
