"""One fix, and the catalogue that is read from their files."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from rocmfleet.problems import InputError, Problem
from rocmfleet.profile import document, schema, values
from rocmfleet.profile.merge import argument_name
from rocmfleet.profile.secrets import is_secret

CATALOGUE = Path(__file__).parent / "catalogue"
RECIPES = Path(__file__).parent / "recipes"


@dataclass(frozen=True)
class Setting:
    kind: str
    """`env`, `option` (named module.parameter), `argument` or `runtime`."""
    name: str
    value: str

    def __str__(self) -> str:
        return self.value if self.kind == "argument" else f"{self.name}={self.value}"


def settings_of(
    env: Mapping[str, str], options: Mapping[str, Mapping[str, str]], arguments: tuple[str, ...]
) -> Iterator[Setting]:
    yield from (Setting("env", name, value) for name, value in env.items())
    for module, parameters in options.items():
        for name, value in (parameters or {}).items():
            yield Setting("option", f"{module}.{name}".replace("-", "_"), value)
    yield from (Setting("argument", argument_name(argument), argument) for argument in arguments)


def options_of(settings: Iterable[Setting]) -> dict[str, dict[str, str]]:
    options: dict[str, dict[str, str]] = {}
    for setting in settings:
        if setting.kind == "option":
            module, _, name = setting.name.partition(".")
            options.setdefault(module, {})[name] = setting.value
    return options


def within(version: str, allowed: str) -> bool:
    numbers = re.match(r"[0-9]+(\.[0-9]+)*", version)
    return not allowed or (numbers is not None and numbers[0] in SpecifierSet(allowed))


@dataclass(frozen=True)
class Scope:
    gpus: tuple[str, ...] = ()
    rocm: str = ""
    kernel: str = ""
    driver: str = ""

    def __str__(self) -> str:
        parts = (
            ", ".join(self.gpus) or "any GPU",
            self.rocm and f"ROCm {self.rocm}",
            self.kernel and f"kernel {self.kernel}",
            self.driver and f"the {self.driver} driver",
        )
        return "; ".join(filter(None, parts))


@dataclass(frozen=True)
class Fix:
    name: str
    summary: str
    symptom: str
    downside: str
    evidence: str
    verified_by: str
    sources: tuple[str, ...]
    applies: Scope
    settings: tuple[Setting, ...]
    derived: str = ""
    risk: str = ""
    mistaken_for: tuple[str, ...] = ()
    elsewhere: Mapping[str, str] = field(default_factory=dict)

    @property
    def harmful_elsewhere(self) -> bool:
        return self.elsewhere.get("verdict") == "harmful"


def from_data(name: str, data: dict[str, Any]) -> Fix:
    gives, applies = data["contributes"], data.get("applies", {})
    arguments = tuple(gives.get("kernel_args") or ())
    settings = [*settings_of(gives.get("env") or {}, gives.get("module_options") or {}, arguments)]
    if "runtime" in gives:
        settings.append(Setting("runtime", "runtime", gives["runtime"]))
    return Fix(
        name,
        **{key: data[key].strip() for key in ("summary", "symptom", "downside", "evidence", "verified_by")},
        sources=tuple(data["sources"]),
        applies=Scope(**{**applies, "gpus": tuple(gpu.lower() for gpu in applies.get("gpus", ()))}),
        settings=tuple(setting for setting in settings if setting.value is not None),
        derived=gives.get("derived", ""),
        risk=data.get("risk", ""),
        mistaken_for=tuple(data.get("mistaken_for", ())),
        elsewhere=data.get("elsewhere", {}),
    )


def checked(path: Path) -> Fix:
    written = document.load(path, f"fixes/{path.name}")
    problems = schema.check(written, "fix") or [
        *values.variable_problems(written, "contributes", "env"),
        *(
            Problem(
                written.where("contributes", "env", name),
                f"`{name}` looks like a secret, and every user of a host could read it.",
                "Keep it in a file that only its user can read.",
            )
            for name, value in values.mapping_at(written, "contributes", "env").items()
            if is_secret(name, value or "")
        ),
        *(
            values.unknown_gpu(written.where("applies", "gpus", index), gpu)
            for index, gpu in values.entries(written.data.get("applies"), "gpus")
            if gpu != "apu" and not values.is_gpu(gpu.lower())
        ),
    ]
    if problems:
        raise InputError(*problems)
    return from_data(path.stem, written.data)


def shipped() -> dict[str, Fix]:
    """The fixes that come with rocmfleet, which the tests check against the schema."""
    paths = document.index(CATALOGUE)
    return {name: from_data(name, document.load(path, name).data) for name, path in paths.items()}


@cache
def catalogue_for_going_back(root: Path) -> dict[str, Fix]:
    """A way back has to work however broken the fleet's own fixes are."""
    try:
        return catalogue(root)
    except InputError:
        return shipped()


def catalogue(root: Path) -> dict[str, Fix]:
    """The shipped fixes and the fleet's own."""
    fixes, problems = shipped(), []
    for name, path in document.index(root / "fixes").items():
        if name in fixes:
            problems.append(
                Problem(f"fixes/{path.name}", "The catalogue has a fix of this name.", "Rename yours.")
            )
        try:
            fixes[name] = checked(path)
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return fixes
