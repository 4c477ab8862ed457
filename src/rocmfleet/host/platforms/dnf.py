"""Packages on Fedora and RHEL."""

from __future__ import annotations

import os
import re
from typing import Iterable

from rocmfleet.host import paths
from rocmfleet.host.platforms.package_manager import Preview, fails_checksum
from rocmfleet.host.probe.records import Package
from rocmfleet.host.reading import names, which
from rocmfleet.host.system import files
from rocmfleet.host.system.commands import attempt, run, tail

REPOSITORIES = os.path.dirname(paths.DNF_REPO)
INSTALL = ("install", "--setopt=install_weak_deps=False", "--best")


def headers_for(kernel: str) -> str:
    return "kernel-devel-" + kernel


def future_headers(installed: Iterable[str]) -> list[str]:
    return ["kernel-devel"]


def owns(path: str) -> bool:
    return not attempt("rpm", "--query", "--file", path).status


def is_altered(path: str) -> bool:
    return fails_checksum(attempt("rpm", "--verify", "--file", path).output, path)


def installed(prefixes: tuple[str, ...]) -> list[Package]:
    """The packages whose names start with one of these; none on a host without rpm."""
    if not which("rpm"):
        return []
    layout, patterns = "%{NAME} %{VERSION}-%{RELEASE}\n", [prefix + "*" for prefix in prefixes]
    rows = (
        line.split()
        for line in run("rpm", "--query", "--all", "--queryformat", layout, *patterns).splitlines()
    )
    return [{"name": name, "version": version, "status": "installed"} for name, version in rows]


def present() -> set[str]:
    return set(run("rpm", "--query", "--all", "--queryformat", "%{NAME}\n").split())


def simulate(folder: str, planned: dict[str, str | None], wanted: list[str]) -> Preview:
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


def erase(leaving: list[str], configured_before: list[str]) -> None:
    """Uninstall packages. rpm itself keeps an edited configuration file, as `.rpmsave`."""
    run("rpm", "--erase", "--test", *leaving)  # dnf would take dependent packages along.
    run("dnf", "--assumeyes", "--disablerepo=*", "remove", "--noautoremove", *leaving, limit="slow")
