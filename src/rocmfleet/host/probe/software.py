"""Packages, installations of ROCm, and patched runtimes."""

from __future__ import annotations

import os

from rocmfleet.host import paths
from rocmfleet.host.probe import manifests
from rocmfleet.host.reading import link, names, read, read_bytes, read_shared

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.probe.records import InstallationFacts, Package, RuntimeCondition, RuntimeFacts

PACKAGE_PREFIXES = (
    *("roc", "hsa", "hip", "amd", "libhsa", "libamdhip", "librocblas", "firmware-amd"),
    *("linux-firmware", "linux-image", "linux-headers", "kernel", "dkms", "acl", "patch"),
)
APT_PARTS = os.path.dirname(paths.APT_SOURCES)
# /opt/rocm often belongs to whoever built it, so nothing that is read from it is taken to be small or sane.
MAX_INSTALLATIONS, MAX_VERSION = 50, 64


def dpkg_packages(prefixes: tuple[str, ...]) -> list[Package]:
    """From dpkg's own file, which is quicker than starting dpkg-query."""
    listed: list[Package] = []
    if names("/var/lib/dpkg/updates"):
        listed.append({"name": "dpkg", "version": "-", "status": "interrupted", "is_held": False})
    for stanza in (read("/var/lib/dpkg/status") or "").split("\n\n"):
        if stanza.startswith(prefixes, len("Package: ")) or " ok installed\n" not in stanza:
            fields = dict(line.partition(": ")[::2] for line in stanza.split("\n"))
            if "Status" in fields:
                wish, _, status = fields["Status"].split()
                listed.append(
                    {
                        "name": fields["Package"],
                        "version": fields.get("Version", "-"),
                        "status": status,
                        "is_held": wish == "hold",
                    }
                )
    return listed


def packages(manager: str, also: list[str]) -> list[Package]:
    """The GPU's packages, those whose names start with one of `also`, and any that are left half done."""
    prefixes = (*PACKAGE_PREFIXES, *also)
    if manager != "dnf" and os.path.exists("/var/lib/dpkg/status"):
        return dpkg_packages(prefixes)
    from rocmfleet.host.platforms import dnf

    return dnf.installed(prefixes)


def apt_repositories(path: str) -> list[str]:
    """The address and the suite of each repository that a sources file enables, in either format."""
    lines = [line.partition("#")[0].rstrip() for line in (read(path) or "").split("\n")]
    if not path.endswith(".sources"):
        rows = (
            line.rpartition("]")[2].split()[0 if "]" in line else 1 :]
            for line in lines
            if line.split()[:1] == ["deb"]
        )
        return [f"{row[0].rstrip('/')} {row[1]}" for row in rows if len(row) > 1]
    found = []
    for stanza in "\n".join(lines).split("\n\n"):
        pairs = (line.partition(":") for line in stanza.split("\n"))
        fields = {name.lower(): value.split() for name, _, value in pairs}
        if "deb" in fields.get("types", ()) and fields.get("enabled") != ["no"]:
            found += [
                f"{uri.rstrip('/')} {suite}"
                for uri in fields.get("uris", ())
                for suite in fields.get("suites", ())
            ]
    return found


def apt_sources() -> dict[str, str]:
    """Other addresses are left out, since they may hold a password."""
    parts = (name for name in names(APT_PARTS) if name.endswith((".list", ".sources")))
    return {
        repository: path
        for path in ("/etc/apt/sources.list", *(f"{APT_PARTS}/{name}" for name in parts))
        for repository in apt_repositories(path)
        if path != paths.APT_SOURCES
        and "@" not in repository
        and ("/rocm/" in repository or "/amdgpu/" in repository)
    }


def shared_names(folder: str) -> list[str]:
    """The entries of a folder that a user may have made unreadable, or a link to itself."""
    try:
        return [name for name in names(folder) if name.isascii() and name.isprintable()]
    except OSError:
        return []


def blas_targets(*folders: str) -> list[str]:
    """The names of rocBLAS's kernel files end in the target that they were built for."""
    kernel_files = (name for folder in folders for name in shared_names(folder))
    ends = {name.partition("_gfx")[2].partition(".")[0].partition("-")[0] for name in kernel_files}
    return sorted("gfx" + end for end in ends if end.isalnum() and len(end) <= 4)


def installations() -> dict[str, InstallationFacts]:
    """What is under each of the paths at which AMD's two layouts put ROCm."""
    versioned = ["/opt/" + name for name in shared_names("/opt") if name.startswith("rocm-")]
    versioned += ["/opt/rocm/" + name for name in shared_names("/opt/rocm") if name.startswith("core")]
    facts: dict[str, InstallationFacts] = {}
    for path in ("/opt/rocm", *versioned[:MAX_INSTALLATIONS]):
        if path != paths.RUNTIME and os.path.isdir(path):
            version = (read_shared(path + "/.info/version") or "").strip().partition("\n")[0][:MAX_VERSION]
            facts[path] = {
                "prefix": os.path.realpath(path),
                "version": version or None,
                "blas_targets": blas_targets(path + "/lib/rocblas/library"),
            }
    return facts


def distro_blas_targets() -> list[str]:
    debian = f"/usr/lib/{os.uname().machine}-linux-gnu/rocblas"
    versioned = (f"{debian}/{name}/library" for name in names(debian))
    return blas_targets(*versioned, debian + "/library", "/usr/lib64/rocblas/library")


def runtime_condition(name: str) -> RuntimeCondition:
    return manifests.survey(f"{paths.RUNTIMES}/{name}", f"{paths.MANIFESTS}/{name}")


def recorded_runtimes() -> list[str]:
    """The runtimes that are ours: those that have a manifest."""
    return [name for name in names(paths.MANIFESTS) if not name.startswith(".")]


def active_runtime() -> str:
    """The runtime of ours that the link leads to; empty if there is no link, or it is someone else's."""
    folder, _, name = link(paths.RUNTIME).rpartition("/")
    return name if folder == paths.RUNTIMES and name in recorded_runtimes() else ""


def runtime_facts() -> RuntimeFacts:
    active = active_runtime()
    return {
        "active": active,
        "condition": runtime_condition(active) if active else None,
        "is_occupied": not active and os.path.lexists(paths.RUNTIME),
        "is_cached": (paths.RUNTIME + "/").encode() in (read_bytes("/etc/ld.so.cache") or b""),
        "recorded": recorded_runtimes(),
    }
