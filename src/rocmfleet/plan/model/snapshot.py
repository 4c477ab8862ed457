"""A host as the probe found it, with the answers to the questions that have been asked since."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from rocmfleet.hardware.gpus import Gpu, detect
from rocmfleet.host import paths, recipes
from rocmfleet.host.platforms import grub_menu
from rocmfleet.host.platforms.bootloader import BootLoader
from rocmfleet.host.platforms.registry import BOOT_LOADERS
from rocmfleet.host.probe.records import Facts, ForeignFile, Stamp
from rocmfleet.host.records import Generation, State
from rocmfleet.host.store import state as store
from rocmfleet.plan.model.calls import Answer, Question
from rocmfleet.plan.model.desired import Desired

DISTRO_RUNTIMES = ("libhsa-runtime64-1", "rocm-runtime")
SETTLED = ("installed", "config-files", "not-installed")

Answers = Mapping[Question[Any], Any]


@dataclass(frozen=True)
class Kernel:
    """An installed kernel. `KernelFacts` says what the fields are."""

    version: str
    image: str
    image_stamp: Stamp | None
    generator: str
    driver: str
    driver_stamp: Stamp | None
    patched: str
    has_headers: bool

    @property
    def uses_dkms(self) -> bool:
        return bool(self.driver) and not self.driver.startswith("kernel/")

    @property
    def image_bytes(self) -> int:
        return self.image_stamp["size"] if self.image_stamp else 0


@dataclass(frozen=True)
class Installation:
    version: str
    prefix: str
    blas_targets: frozenset[str]


def version_in(text: str) -> str:
    match = re.search(r"[0-9]+\.[0-9]+(\.[0-9]+)?", text)
    return match[0] if match else ""


@dataclass(frozen=True)
class Snapshot:
    facts: Facts
    answers: Answers = field(default_factory=dict)

    def answer(self, question: Question[Answer]) -> Answer | None:
        """None means unknown, never absent."""
        return cast(Answer | None, self.answers.get(question))

    def with_answers(self, answers: Answers) -> "Snapshot":
        return Snapshot(self.facts, {**self.answers, **answers})

    def file(self, path: str) -> str | None:
        """The text of what stands under one of our names; None if nothing does."""
        named = self.facts["named_files"].get(path)
        return named["text"] if named else None

    @cached_property
    def foreign_files(self) -> dict[str, ForeignFile]:
        return self.facts["modprobe_files"] | self.facts["login_scripts"]

    @cached_property
    def state(self) -> State:
        return store.parse(self.facts["state"])

    @property
    def generation(self) -> Generation | None:
        return self.state["generations"].get(str(self.state["current"]))

    @cached_property
    def applied(self) -> Desired:
        """What the host's present generation asks for."""
        return Desired.from_data(self.generation["desired"] if self.generation else {})

    @property
    def boot_id(self) -> str:
        return self.facts["boot_id"]

    @property
    def running(self) -> str:
        return self.facts["running"]

    @cached_property
    def gpus(self) -> tuple[Gpu, ...]:
        return detect(self.facts["kfd_nodes"], self.facts["pci"])

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        return {version: Kernel(version, **facts) for version, facts in self.facts["kernels"].items()}

    @property
    def running_kernel(self) -> Kernel | None:
        """None if it has been uninstalled since it booted."""
        return self.kernels.get(self.running)

    @property
    def boot_loader(self) -> BootLoader:
        return BOOT_LOADERS[self.facts["boot_loader"]]

    @cached_property
    def next_kernel(self) -> Kernel | None:
        menu, environment = self.facts["boot_menu"], self.facts["boot_environment"]
        return self.kernels.get(self.boot_loader.next_kernel(list(self.kernels), menu, environment))

    @property
    def arguments(self) -> list[str]:
        """The command line, without what a fallback entry added to it."""
        return self.facts["cmdline"].partition(paths.FALLBACK_ARG)[0].split()

    @property
    def platform(self) -> str:
        return recipes.platform_name(self.facts["os"], self.facts["machine"])

    @cached_property
    def packages(self) -> dict[str, str]:
        """The version of each installed package that the probe looked for."""
        listed = self.facts["packages"]
        return {package["name"]: package["version"] for package in listed if package["status"] == "installed"}

    @property
    def had_amd_driver(self) -> bool:
        """amdgpu-dkms is installed, and not by us."""
        return "amdgpu-dkms" in self.packages and "amdgpu-dkms" not in self.state["packages"]

    @property
    def unsettled_packages(self) -> list[str]:
        listed = self.facts["packages"]
        return [
            f"{package['name']} ({package['status']})"
            for package in listed
            if package["status"] not in SETTLED
        ]

    @property
    def firmware(self) -> str:
        installed = sorted(self.packages.items())
        return ", ".join(f"{name} {version}" for name, version in installed if "firmware" in name)

    @cached_property
    def rocm(self) -> Installation | None:
        """The one that programs get: behind AMD's link, or else the newest, or the distribution's."""
        installations = {}
        for path, facts in self.facts["installations"].items():
            version = version_in(facts["version"] or "")
            if not version and (facts["prefix"] != path or "/core-" in path):
                version = version_in(facts["prefix"])
            if version:
                installations[path] = Installation(version, facts["prefix"], frozenset(facts["blas_targets"]))
        if linked := installations.get("/opt/rocm/core") or installations.get("/opt/rocm"):
            return linked
        if installations:
            return max(installations.values(), key=lambda rocm: grub_menu.version_order(rocm.version))
        for package in DISTRO_RUNTIMES:
            if package in self.packages:
                blas_targets = frozenset(self.facts["distro_blas_targets"])
                return Installation(version_in(self.packages[package]), "/usr", blas_targets)
        return None

    @property
    def rocm_version(self) -> str:
        return self.rocm.version if self.rocm else ""

    @property
    def memory_gib(self) -> int:
        return round(self.facts["memory_kib"] / (1 << 20))
