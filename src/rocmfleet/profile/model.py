"""A resolved profile."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

Patch = tuple[str, str]
"""A patch's file name and its text."""
PYTORCH_WORKLOADS = (
    *("tensors", "conv2d", "convolutions", "training", "yolo"),
    *("attention", "mixed-precision", "memory", "eeg"),
)
FIRST_CORE_SDK = (7, 9)


def digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True, default=str).encode()).hexdigest()


def release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part)


def is_core_sdk(version: str) -> bool:
    return release(version) >= FIRST_CORE_SDK


@dataclass(frozen=True)
class Archive:
    path: Path
    sha256: str


@dataclass(frozen=True)
class Rocm:
    version: str = ""
    source: Literal["existing", "amd", "distro"] = "existing"
    packages: tuple[str, ...] = ()
    mirror: str = ""
    key: str = ""
    """The signing key itself, if the fleet folder has it."""

    def accepts(self, version: str) -> bool:
        wanted = release(self.version)
        return release(version)[: len(wanted)] == wanted


@dataclass(frozen=True)
class Driver:
    source: Literal["in-tree", "amdgpu-dkms", "patched"]
    version: str = ""
    mirror: str = ""
    key: str = ""
    archive: Archive | None = None
    directory: str = "drivers/gpu/drm/amd/amdgpu"
    patches: tuple[Patch, ...] = ()


@dataclass(frozen=True)
class Checks:
    python: str = "/usr/bin/python3"
    user: str = ""
    timeout: int = 300
    workloads: tuple[str, ...] = ()
    commands: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Profile:
    name: str
    data: Mapping[str, Any]
    """The merged YAML, which a host keeps beside what was made of it."""
    gpu: tuple[str, ...] = ()
    rocm: Rocm | None = None
    fixes: tuple[str, ...] = ()
    accept_risk: tuple[str, ...] = ()
    module_options: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    kernel_args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    prepend: Mapping[str, list[str]] = field(default_factory=dict)
    devices: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    adopt: tuple[str, ...] = ()
    archive: Archive | None = None
    recipe: str = ""
    pythons: tuple[str, ...] = ()
    driver: Driver | None = None
    tuning: Mapping[str, str] = field(default_factory=dict)
    onnx_mode: str = ""
    checks: Checks = Checks()
    manual_reboot: bool = False
    unlocks_disks: bool = False
    other_keys: Mapping[str, Any] = field(default_factory=dict)
    """The keys that none of the fields above stands for. Each has a self-contained mechanism."""

    @cached_property
    def digest(self) -> str:
        """The same for two profiles that say the same, whatever they are called."""
        said = {key: value for key, value in self.data.items() if key != "description"}
        return digest([said, self.driver.patches if self.driver else ()])
