"""What one host should be. It is stored on the host, so a rollback needs no profile."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

from rocmfleet.host import paths
from rocmfleet.host.store.state import damaged, too_new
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
    others: dict[str, Any] = field(default_factory=dict)
    """What each self-contained mechanism stores, by its key."""

    @classmethod
    def field_names(cls) -> set[str]:
        return {declared.name for declared in fields(cls)} - {"others"}

    @cached_property
    def data(self) -> dict[str, Any]:
        """As it is stored. Empty fields are left out, so that one added later makes no new generation."""
        own = {key: value for key, value in asdict(self).items() if value and key != "others"}
        return own | self.others

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Desired":
        names = cls.field_names()
        own = {key: value for key, value in data.items() if key in names}
        try:
            for key, kind in {"runtime": Runtime, "rocm": RocmPackages, "driver": Module}.items():
                if key in own:
                    if unknown := sorted(own[key].keys() - {declared.name for declared in fields(kind)}):
                        raise too_new(
                            f"it has the setting `{key}.{unknown[0]}`, which this release does not know"
                        )
                    own[key] = kind(**own[key])
        except (TypeError, AttributeError) as error:
            raise damaged(error) from None
        return cls(**own, others={key: value for key, value in data.items() if key not in names})

    @property
    def options(self) -> dict[str, str]:
        """By `module.parameter`."""
        return {
            f"{module}.{name}": value
            for module, values in self.module_options.items()
            for name, value in values.items()
        }

    @property
    def parameters(self) -> dict[str, str]:
        """The options, and those of the GPU's modules that are given as kernel arguments."""
        given = (
            argument for argument in self.kernel_args if argument.startswith(("amdgpu.", "ttm.", "amdttm."))
        )
        return self.options | {argument_name(argument): argument.partition("=")[2] for argument in given}

    @property
    def variables(self) -> dict[str, str]:
        """What readers that cannot extend a search path get."""
        return self.env | ({"LD_LIBRARY_PATH": ":".join(self.library_path)} if self.library_path else {})
