"""Packages on Debian and Ubuntu."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import time
from typing import Iterable
from urllib.parse import urlsplit

from rocmfleet.host import paths
from rocmfleet.host.platforms.package_manager import Preview, fails_checksum, without_restarts
from rocmfleet.host.reading import names
from rocmfleet.host.system import files, package_locks
from rocmfleet.host.system.commands import attempt, failure_of, run, tail

# What apt and dpkg say when another of them has come between.
LOCKED = re.compile(r"Could not get lock|Unable to (acquire|lock)|locked by another process")
INSTALL = ("install", "--yes", "--no-remove", "--no-install-recommends", "--allow-downgrades")
KEEP_CONFIGURATION = ("-o", "Dpkg::Options::=--force-confold")
PREVIEW = """\
Dir::Etc::SourceParts "{0}/sources.list.d";
Dir::Etc::PreferencesParts "{0}/preferences.d";
Dir::State::Lists "{0}/lists";
Dir::Cache "{0}/cache";
Dir::Log "{0}";
Acquire::Languages "none";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def headers_for(kernel: str) -> str:
    return "linux-headers-" + kernel


def future_headers(installed: Iterable[str]) -> list[str]:
    """The twin of each metapackage that brings later kernels."""
    images = (name for name in installed if re.match(r"linux-image-[a-z]", name) and "unsigned" not in name)
    return [name.replace("-image-", "-headers-") for name in images]


def owns(path: str) -> bool:
    return not attempt("dpkg-query", "--search", path).status


def is_altered(path: str) -> bool:
    owner = attempt("dpkg-query", "--search", path)
    if owner.status:
        return False
    return fails_checksum(attempt("dpkg", "--verify", owner.output.partition(":")[0]).output, path)


def run_in_turn(*command: str, must_succeed: bool = True, env: dict[str, str] | None = None) -> None:
    """Run apt or dpkg, and again for as long as it only fails because another has taken the lock."""
    deadline = time.monotonic() + package_locks.patience()
    while True:
        package_locks.wait()
        outcome = attempt(*command, limit="slow", env=env)
        if not (outcome.status and LOCKED.search(outcome.errors)):
            break
        if time.monotonic() > deadline:
            raise package_locks.at_work("A package manager")
        time.sleep(1)
    if outcome.status and must_succeed:
        raise failure_of(command[0], outcome)


def proxy_for(url: str) -> str:
    scheme, host = url.partition(":")[0], urlsplit(url).hostname
    # For HTTPS, apt falls back on its settings for HTTP.
    for name in dict.fromkeys((scheme, "http")):
        for key in (f"Acquire::{name}::Proxy::{host}", f"Acquire::{name}::Proxy"):
            if setting := shlex.split(run("apt-config", "shell", "proxy", key)):
                proxy = setting[0].partition("=")[2]
                return "" if proxy in ("DIRECT", "false") else proxy
    return ""


def hold_obstacle() -> str:
    return ""


def hold(names: list[str]) -> None:
    run_in_turn("apt-mark", "hold", *names)


def release(names: list[str]) -> None:
    if installed := sorted(present().intersection(names)):
        run_in_turn("apt-mark", "unhold", *installed)


def statuses() -> list[list[str]]:
    """The name and the status of each package that dpkg knows."""
    listed = run("dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n")
    return [line.split() for line in listed.splitlines()]


def present() -> set[str]:
    return {name for name, status in statuses() if status not in ("not-installed", "config-files")}


def simulate(folder: str, planned: dict[str, str | None], wanted: list[str]) -> Preview:
    for part in ("sources.list.d", "preferences.d", "keyrings", "lists/partial", "cache"):
        os.makedirs(f"{folder}/{part}")
    for part in ("sources.list.d", "preferences.d"):
        for path in (f"/etc/apt/{part}/{name}" for name in names("/etc/apt/" + part)):
            if path not in planned and os.path.isfile(path):
                shutil.copy(path, f"{folder}/{part}")
    key = paths.APT_KEY.replace("/etc/apt", folder)
    for path, content in planned.items():
        if content is not None:
            files.write(path.replace("/etc/apt", folder), content.replace(paths.APT_KEY, key).encode())
    files.write(folder + "/apt.conf", PREVIEW.format(folder).encode())
    apt = ("apt-get", "-c", folder + "/apt.conf")
    # A repository of someone else's may be down; only the simulation decides.
    refreshed = attempt(*apt, "update", limit="slow")
    status, output, errors = attempt(*apt, "--simulate", *INSTALL, *wanted)
    unmet = re.findall(r"^ .*(?:Depends|Conflicts|Breaks): .*$", output, re.MULTILINE)
    problem = "\n".join([tail(refreshed.errors, 2), *unmet[:5], tail(errors, 3)]).strip()
    arriving = re.findall(r"^Inst ([^\s:]+)\S* (?:\[\S+\] )?\((\S+)", output, re.MULTILINE)
    return {"arriving": dict(arriving), "problem": problem if status else ""}


def install(wanted: list[str]) -> None:
    env = without_restarts()
    run_in_turn("dpkg", "--configure", "--pending", must_succeed=False, env=env)  # After a killed run.
    run_in_turn("apt-get", "update", must_succeed=False)
    run_in_turn("apt-get", *KEEP_CONFIGURATION, *INSTALL, "--fix-broken", *wanted, env=env)


def unneeded(spare: dict[str, bool]) -> list[str]:
    """Those that autoremove would take, if nothing but `spare` had been installed automatically."""
    automatic = set(run("apt-mark", "showauto").split())
    architecture = run("dpkg", "--print-architecture").strip()
    marks = "".join(
        f"Package: {name}\nArchitecture: {architecture}\nAuto-Installed: 1\n\n"
        for name, named in spare.items()
        if named or name in automatic
    )
    with files.scratch() as folder:
        files.write(folder + "/marks", marks.encode())
        output = run(
            *("apt-get", "--simulate", "autoremove"),
            *("-o", f"Dir::State::extended_states={folder}/marks"),
            *("-o", "APT::AutoRemove::SuggestsImportant=false"),
        )
    return [name for name in re.findall(r"^Remv ([^\s:]+)", output, re.MULTILINE) if name in spare]


def residual() -> set[str]:
    """The packages that were uninstalled, but whose configuration files are still there."""
    return {name for name, status in statuses() if status == "config-files"}


def has_edited_configuration(package: str) -> bool:
    """Whether a configuration file of the package differs from the one that it shipped."""
    for row in run("dpkg-query", "--show", "--showformat=${Conffiles}\n", package).splitlines():
        listed = re.fullmatch(r" (/.*?) ([0-9a-f]{32}|newconffile)( obsolete| remove-on-upgrade)*", row)
        if listed and os.path.lexists(listed[1]):
            is_plain = os.path.isfile(listed[1]) and not os.path.islink(listed[1])
            if not is_plain or not run("md5sum", listed[1]).startswith(listed[2]):
                return True
    return False


def erase(leaving: list[str], configured_before: list[str]) -> None:
    """Uninstall through dpkg, which refuses where apt would take other packages along.

    A package is purged only if its configuration is all as it came, and came with our installation.
    """
    stock = [name for name in leaving if name not in configured_before and not has_edited_configuration(name)]
    run_in_turn("dpkg", "--remove", *leaving)
    purging = residual().intersection(stock)
    if purging:
        run_in_turn("dpkg", "--purge", *sorted(purging))
