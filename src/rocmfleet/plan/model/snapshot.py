"""A host as the probe found it, with the answers to the questions that have been asked since."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from rocmfleet.hardware.gpus import Gpu, detect
from rocmfleet.host import paths, recipes
from rocmfleet.host.mechanisms.driver import is_from_dkms
from rocmfleet.host.platforms.bootloader import BootLoader, DefaultBoot
from rocmfleet.host.platforms.entries import version_order
from rocmfleet.host.platforms.registry import BOOT_LOADERS
from rocmfleet.host.probe.records import Facts, ForeignFile, Stamp
from rocmfleet.host.records import BadKernel, Generation, State, Trial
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
    has_built_in_driver: bool
    patched: str
    has_headers: bool

    @property
    def uses_dkms(self) -> bool:
        return is_from_dkms(self.driver)

    @property
    def has_driver(self) -> bool:
        return bool(self.driver) or self.has_built_in_driver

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
    chosen_kernel: str = ""
    """Only while a plan is made: the kernel that it will have boot next, if it has a say in that."""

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
    def default_boot(self) -> DefaultBoot:
        return self.boot_loader.default_boot(self.facts, list(self.kernels), self.state)

    @property
    def fallback(self) -> Trial | None:
        """The trial whose fallback entry is in the menu."""
        return self.state["trial"] or self.state["way_back"]

    @property
    def lost_fallback_kernel(self) -> str:
        """The fallback's kernel, if that has been uninstalled, and its modules with it."""
        kernel = self.fallback["kernel"] if self.fallback else ""
        return "" if kernel in self.kernels else kernel

    @property
    def is_on_trial(self) -> bool:
        """Whether this boot is a try that the boot unit has not confirmed."""
        trial = self.state["trial"]
        return trial is not None and trial["boot"] != self.boot_id

    @property
    def bad_kernel(self) -> BadKernel | None:
        """The kernel that the host has failed with, for as long as it is the loader's own choice."""
        bad = self.state["bad_kernel"]
        return bad if bad and bad["version"] == self.default_boot.kernel else None

    @property
    def next_version(self) -> str:
        """The version of the kernel that boots next; empty if there is none."""
        bad = self.bad_kernel
        is_avoided = bad and self.fallback and bad["good"] in self.kernels
        return self.chosen_kernel or (bad["good"] if bad and is_avoided else self.default_boot.kernel)

    @property
    def next_kernel(self) -> Kernel | None:
        return self.kernels.get(self.next_version)

    @property
    def waiting_kernel(self) -> str:
        """The version of the kernel that boots next, if another is running."""
        is_waiting = self.next_version != self.running and not self.default_boot.other_system
        return self.next_version if is_waiting else ""

    @property
    def arguments(self) -> list[str]:
        """The command line, without what a fallback entry added to it."""
        return self.facts["cmdline"].partition(paths.FALLBACK_ARG)[0].split()

    def is_for_this_boot_only(self, argument: str) -> bool:
        """Whether somebody typed an argument into the boot menu, so that the next boot will lack it."""
        entry = self.boot_loader.default_entry(self.facts, self.state)
        if not entry or entry.kernel not in self.kernels:
            return False
        return argument not in entry.arguments and argument not in self.facts["boot_environment"]

    @property
    def platform(self) -> str:
        return recipes.platform_name(self.facts["os"], self.facts["machine"])

    @cached_property
    def packages(self) -> dict[str, str]:
        """The version of each installed package that the probe looked for."""
        listed = self.facts["packages"]
        return {package["name"]: package["version"] for package in listed if package["status"] == "installed"}

    @property
    def held_packages(self) -> set[str]:
        return {package["name"] for package in self.facts["packages"] if package["is_held"]}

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
            return max(installations.values(), key=lambda rocm: version_order(rocm.version))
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
