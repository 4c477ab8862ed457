"""Packages on Fedora and RHEL."""

from __future__ import annotations

import configparser
import glob
import os
import re
from typing import Iterable, Mapping
from urllib.parse import quote

from rocmfleet.host import paths
from rocmfleet.host.platforms.package_manager import Preview, fails_checksum, without_restarts
from rocmfleet.host.probe.records import Package
from rocmfleet.host.reading import names, read, which
from rocmfleet.host.system import files
from rocmfleet.host.system.commands import attempt, failure_of, run, tail

REPOSITORIES = os.path.dirname(paths.DNF_REPO)
INSTALL = ("install", "--setopt=install_weak_deps=False", "--best")
HEADERS = "kernel-devel"
VERSION_LOCKS = ("/etc/dnf/plugins/versionlock.list", "/etc/dnf/versionlock.toml")


def headers_for(kernel: str) -> str:
    return f"{HEADERS}-{kernel}"


def future_headers(installed: Iterable[str]) -> list[str]:
    return [HEADERS]


def owns(path: str) -> bool:
    return not attempt("rpm", "--query", "--file", path).status


def is_altered(path: str) -> bool:
    return fails_checksum(attempt("rpm", "--verify", "--file", path).output, path)


def settings() -> Mapping[str, str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    parser.read_string(read("/etc/dnf/dnf.conf") or "")
    return parser["main"] if parser.has_section("main") else {}


def proxy_for(url: str) -> str:
    main = settings()
    proxy = main.get("proxy", "").replace("_none_", "")
    if proxy and main.get("proxy_username"):
        login = ":".join(quote(main.get(key, ""), safe="") for key in ("proxy_username", "proxy_password"))
        return proxy.replace("://", f"://{login}@", 1)
    return proxy


def names_of(name: str, full_name: str) -> list[str]:
    """Versions of the kernel's headers are installed side by side, so each goes by its full name too."""
    return [name, full_name] if name == HEADERS else [name]


def listed(*query: str) -> list[tuple[str, str]]:
    """Each name of each package that rpm finds, with its version."""
    layout = "%{NAME} %{VERSION}-%{RELEASE} %{ARCH}\n"
    outcome = attempt("rpm", "--query", "--queryformat", layout, *query)
    if outcome.status and "--all" in query:
        raise failure_of("rpm", outcome)
    rows = (row for row in map(str.split, outcome.output.splitlines()) if len(row) == 3)
    return [
        (known, version)
        for name, version, arch in rows
        for known in names_of(name, f"{name}-{version}.{arch}")
    ]


def locked_names() -> set[str]:
    """The packages that versionlock holds, from the list of dnf 4 and that of dnf 5."""
    old = re.findall(r"(?m)^(?:[0-9]+:)?([^#!\s]+)-[^-\s]+-[^-\s]+$", read(VERSION_LOCKS[0]) or "")
    return {*old, *re.findall(r'(?m)^name *= *"(.+)"', read(VERSION_LOCKS[1]) or "")}


def installed(prefixes: tuple[str, ...]) -> list[Package]:
    """The packages whose names start with one of these; none on a host without rpm."""
    if not which("rpm"):
        return []
    held = locked_names()
    return [
        {"name": name, "version": version, "status": "installed", "is_held": name in held}
        for name, version in listed("--all", *(prefix + "*" for prefix in prefixes))
    ]


def present() -> set[str]:
    return {name for name, _ in listed("--all")}


def hold_obstacle() -> str:
    has_plugin = glob.glob("/usr/lib/python3*/*-packages/dnf-plugins/versionlock.py")
    return "" if has_plugin or is_dnf5() else "python3-dnf-plugin-versionlock"


def hold(names: list[str]) -> None:
    run("dnf", "--disablerepo=*", "versionlock", "add", *names, limit="slow")


def release(names: list[str]) -> None:
    run("dnf", "--disablerepo=*", "versionlock", "delete", *names, limit="slow")


def is_dnf5() -> bool:
    return os.path.realpath(which("dnf")).endswith("dnf5")


def other_repository_folders() -> list[str]:
    """Where dnf looks for repositories, besides the folder that ours is in."""
    chosen = settings().get("reposdir", "").replace(",", " ").split()
    usual = ["/etc/distro.repos.d", "/usr/share/dnf5/repos.d" if is_dnf5() else "/etc/yum/repos.d"]
    return [folder for folder in chosen or usual if folder.rstrip("/") != REPOSITORIES]


def simulate(folder: str, planned: dict[str, str | None], wanted: list[str]) -> Preview:
    os.mkdir(folder + "/repos")
    for path in (f"{REPOSITORIES}/{name}" for name in names(REPOSITORIES)):
        if path not in planned:
            os.symlink(path, f"{folder}/repos/{os.path.basename(path)}")
    files.write(folder + "/repos/zz-rocmfleet.repo", (planned[paths.DNF_REPO] or "").encode())
    places = {"cachedir": "cache", "logdir": "log", "persistdir": "persist"}
    private = [f"--setopt={option}={folder}/{part}" for option, part in places.items()]
    private.append("--setopt=reposdir=" + ",".join([folder + "/repos", *other_repository_folders()]))
    # The private cache has no keys, and would need a yes for each. The installation itself checks them.
    private.append("--setopt=*.repo_gpgcheck=0")
    if not is_dnf5():
        private.append("--disableplugin=generate_completion_cache")  # It writes to /var/cache regardless.
    # Declining the transaction gives status 1, as a failure does.
    status, output, errors = attempt("dnf", *private, "--assumeno", *INSTALL, *wanted, limit="slow")
    arriving = re.findall(r"^ (\S+)\s+(?:x86_64|aarch64|noarch)\s+(?:0:)?(\S+)", output, re.MULTILINE)
    failed = status and "Operation aborted" not in output + errors
    return {"arriving": dict(arriving), "problem": tail(errors, 6) if failed else ""}


def install(wanted: list[str]) -> None:
    env = without_restarts()
    run("dnf", "--assumeyes", "--refresh", *INSTALL, *wanted, limit="slow", env=env)
    if "amdgpu-dkms" in wanted:
        run("dnf", "--assumeyes", "distro-sync", "amdgpu-dkms*", limit="slow", env=env)


def unneeded(spare: dict[str, bool]) -> list[str]:
    leaving = set(spare)
    while leaving:
        errors = attempt("rpm", "--erase", "--allmatches", "--test", *leaving).errors
        needs = re.findall(r"^\s+(\S+).* is needed by", errors, re.MULTILINE)
        if not needs:
            break
        staying = leaving.intersection(name for name, _ in listed("--whatprovides", *needs))
        leaving = leaving - staying if staying else set()
    return sorted(leaving)


def residual() -> set[str]:
    """rpm keeps no record of a package that has been uninstalled."""
    return set()


def erase(leaving: list[str], configured_before: list[str]) -> None:
    """Uninstall packages. rpm itself keeps an edited configuration file, as `.rpmsave`."""
    run("rpm", "--erase", "--allmatches", "--test", *leaving)  # dnf would take dependent packages along.
    run("dnf", "--assumeyes", "--disablerepo=*", "remove", "--noautoremove", *leaving, limit="slow")
