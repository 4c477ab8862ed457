"""A host as the probe found it: raw text, parsed on demand."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rocmfleet.hardware.gpus import Gpu, detect
from rocmfleet.host import paths
from rocmfleet.host import state as host_state
from rocmfleet.plan import bootmenu

DISTRO_RUNTIMES = ("libhsa-runtime64-1", "rocm-runtime")
SETTLED = ("installed", "config-files", "not-installed")


@dataclass(frozen=True)
class Kernel:
    version: str
    image: str
    image_signature: str
    driver: str
    """Its amdgpu module, relative to its module folder."""
    driver_signature: str
    patched: str
    """The DKMS build of ours that is installed for it."""
    headers: str

    @property
    def uses_dkms(self) -> bool:
        return bool(self.driver) and not self.driver.startswith("kernel/")


@dataclass(frozen=True)
class Installation:
    version: str
    prefix: str
    blas_targets: frozenset[str]


def version_in(text: str) -> str:
    found = re.search(r"[0-9]+\.[0-9]+(\.[0-9]+)?", text)
    return found[0] if found else ""


def assignments(text: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in text.split("\n") if "=" in line)


@dataclass(frozen=True)
class Snapshot:
    facts: Mapping[str, str]

    def __getitem__(self, key: str) -> str:
        return self.facts.get(key, "")

    def each(self, kind: str) -> dict[str, str]:
        prefix = kind + " "
        return {key[len(prefix) :]: text for key, text in self.facts.items() if key.startswith(prefix)}

    def file(self, path: str) -> str | None:
        return self.facts.get("file " + path)

    def has(self, tool: str) -> bool:
        return tool in self["tools"].split()

    @cached_property
    def state(self) -> dict[str, Any]:
        return host_state.parse(self.facts.get("state"))

    @property
    def generation(self) -> dict[str, Any] | None:
        found: dict[str, Any] | None = self.state["generations"].get(str(self.state["current"]))
        return found

    @property
    def boot_id(self) -> str:
        return self["boot-id"].strip()

    @property
    def running(self) -> str:
        return self["running"].strip()

    @cached_property
    def gpus(self) -> tuple[Gpu, ...]:
        return detect(self.each("kfd"), self.each("pci"))

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        return {name: Kernel(name, *text.split("\n")) for name, text in self.each("kernel").items()}

    @cached_property
    def next_kernel(self) -> Kernel | None:
        saved = self["grubenv"] or self["bls-grubenv"]
        return self.kernels.get(bootmenu.next_kernel(list(self.kernels), self["grub-menu"], saved))

    @property
    def arguments(self) -> list[str]:
        """The command line, without what a fallback entry added to it."""
        return self["cmdline"].partition(paths.FALLBACK_ARG)[0].split()

    def live(self, module: str) -> dict[str, str] | None:
        text = self["live " + module]
        return assignments(text) if text else None

    @cached_property
    def os(self) -> dict[str, str]:
        return {key: value.strip("\"'") for key, value in assignments(self["os-release"]).items()}

    @property
    def platform(self) -> str:
        """Hosts of one platform can run each other's builds."""
        name = f"{self.os.get('ID', 'linux')}{self.os.get('VERSION_ID', '')}-{self['machine']}"
        return re.sub(r"[^A-Za-z0-9_.-]", "_", name)

    @property
    def package_manager(self) -> str:
        like = {self.os.get("ID"), *self.os.get("ID_LIKE", "").split()}
        if like & {"fedora", "rhel"} and self.has("dnf"):
            return "dnf"
        return "apt" if like & {"debian", "ubuntu"} and self.has("apt-get") else ""

    @cached_property
    def packages(self) -> dict[str, str]:
        rows = (line.split() for line in self["packages"].splitlines())
        return {name: version for name, version, status in rows if status == "installed"}

    @property
    def had_amd_driver(self) -> bool:
        """amdgpu-dkms is installed, and not by us."""
        return "amdgpu-dkms" in self.packages and "amdgpu-dkms" not in self.state["packages"]

    @property
    def unsettled_packages(self) -> list[str]:
        rows = (line.split() for line in self["packages"].splitlines())
        return [f"{name} ({status})" for name, _, status in rows if status not in SETTLED]

    @property
    def firmware(self) -> str:
        return ", ".join(f"{name} {v}" for name, v in sorted(self.packages.items()) if "firmware" in name)

    @cached_property
    def rocm(self) -> Installation | None:
        """The one that programs get: behind AMD's link, or else the newest, or the distribution's."""
        found = {}
        for path, text in self.each("rocm").items():
            real, info, blas = [*text.split("\n")[:2], text.rpartition("\n")[2]]
            named = real != path or "/core-" in path
            if version := version_in(info) or (version_in(real) if named else ""):
                found[path] = Installation(version, real, frozenset(blas.split()))
        if linked := found.get("/opt/rocm/core") or found.get("/opt/rocm"):
            return linked
        if found:
            return max(found.values(), key=lambda one: bootmenu.version_order(one.version))
        for package in DISTRO_RUNTIMES:
            if package in self.packages:
                blas_targets = frozenset(self["distro-blas"].split())
                return Installation(version_in(self.packages[package]), "/usr", blas_targets)
        return None

    @property
    def memory_gib(self) -> int:
        return round(int([*self["memory"].split(), "0", "0"][1]) / (1 << 20))
