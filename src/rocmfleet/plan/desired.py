"""What one host should be. It is stored on the host, so a rollback needs no profile."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from rocmfleet.host import paths
from rocmfleet.host.state import damaged
from rocmfleet.profile.merge import argument_name


@dataclass(frozen=True)
class Runtime:
    name: str
    sha256: str
    folders: list[str]
    is_sdk: bool
    """It holds a compiler and headers too, and so can serve as ROCM_PATH."""

    @property
    def library_path(self) -> list[str]:
        return [f"{paths.RUNTIME}/{folder}" for folder in self.folders]


@dataclass(frozen=True)
class RocmPackages:
    source: str
    version: str
    names: list[str]
    mirror: str = ""
    key: str = ""


@dataclass(frozen=True)
class Module:
    source: str
    name: str = ""
    """Of a patched one: the hash of its inputs, which is its version to DKMS."""
    version: str = ""
    mirror: str = ""
    key: str = ""


@dataclass(frozen=True)
class Desired:
    module_options: dict[str, dict[str, str]] = field(default_factory=dict)
    kernel_args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    prepend: dict[str, list[str]] = field(default_factory=dict)
    library_path: list[str] = field(default_factory=list)
    services: list[str] = field(default_factory=list)
    users: list[str] = field(default_factory=list)
    adopt: list[str] = field(default_factory=list)
    unblacklist: bool = False
    onnx: dict[str, Any] = field(default_factory=dict)
    pythons: list[str] = field(default_factory=list)
    runtime: Runtime | None = None
    rocm: RocmPackages | None = None
    driver: Module | None = None

    @cached_property
    def data(self) -> dict[str, Any]:
        """Empty fields are left out, so that a field added later does not make a new generation."""
        return {key: value for key, value in asdict(self).items() if value}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Desired":
        parts = {"runtime": Runtime, "rocm": RocmPackages, "driver": Module}
        try:
            return cls(**{**data, **{key: kind(**data[key]) for key, kind in parts.items() if key in data}})
        except TypeError as error:
            raise damaged(error) from None

    @property
    def options(self) -> dict[str, str]:
        """By `module.parameter`."""
        return {f"{m}.{name}": v for m, values in self.module_options.items() for name, v in values.items()}

    @property
    def parameters(self) -> dict[str, str]:
        """The options, and those of the GPU's modules that are given as kernel arguments."""
        given = (one for one in self.kernel_args if one.startswith(("amdgpu.", "ttm.", "amdttm.")))
        return self.options | {argument_name(one): one.partition("=")[2] for one in given}

    @property
    def variables(self) -> dict[str, str]:
        """What readers that cannot extend a search path get."""
        return self.env | ({"LD_LIBRARY_PATH": ":".join(self.library_path)} if self.library_path else {})
