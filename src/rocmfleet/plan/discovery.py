"""First profiles from what hosts have: sound hand-made settings are carried over, the rest explained."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rocmfleet.fixes.fix import Fix, Setting, options_of
from rocmfleet.hardware import targets
from rocmfleet.hardware.gpus import UNKNOWN, Gpu
from rocmfleet.host import parameters, paths
from rocmfleet.host.probe import concerns_gpu
from rocmfleet.host.wire import HostError
from rocmfleet.plan import devices, foreign, overrides
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.foreign import Line
from rocmfleet.plan.judgement import Judge, Situation
from rocmfleet.plan.snapshot import Snapshot
from rocmfleet.profile.values import OVERRIDE_NAME, variable_problem

MASKS = (devices.MASK, devices.HIP_MASK)
PACK_IT = "Pack the patched prefix as an archive, and name it under `runtime`."


@dataclass
class Reading:
    draft: Draft
    catalogue: Mapping[str, Fix]
    host: Situation
    fixes: set[str] = field(default_factory=set)
    settings: dict[str, Setting] = field(default_factory=dict)
    prepend: dict[str, list[str]] = field(default_factory=dict)
    adopt: set[str] = field(default_factory=set)

    def leave(self, line: Line, what: object, why: str, hint: str = "") -> None:
        self.draft.warn(f"{line.where}: {what} is not carried over. {why}", hint)

    def objection(self, setting: Setting, env: Mapping[str, str]) -> tuple[str, str] | None:
        trial = Draft(self.draft.snapshot)
        Judge(trial, self.host, self.catalogue, ()).setting(setting, env)
        return next(
            ((one.message, one.hint.partition("To go ahead")[0].strip()) for one in trial.findings), None
        )

    def unparsable(self, setting: Setting) -> tuple[str, str] | None:
        kernel, (module, _, name) = self.draft.snapshot.next_kernel, setting.name.partition(".")
        described = self.draft.ask(f"modinfo {kernel.version} {module}") if kernel else None
        known = parameters.types(described or "")
        if described is not None and name not in known:
            return "This kernel has no such parameter, and ignores it.", ""
        expected = parameters.objection(known[name], setting.value) if known else ""
        return (f"It takes {expected}.", "") if expected else None

    def option(self, line: Line) -> None:
        for name, value in line.options.items():
            setting = Setting("option", name, value)
            if found := self.unparsable(setting) or self.objection(setting, {}):
                self.leave(line, setting, *found)
            else:
                self.settings[name] = setting

    def search_path(self, line: Line, name: str, value: str) -> None:
        folders = [part for part in value.split(":") if part.startswith("/")]
        if patched := [folder for folder in folders if folder.startswith(paths.RUNTIME)]:
            self.leave(
                line, f"{name}={patched[0]}", "It points at a runtime that was patched by hand.", PACK_IT
            )
        if kept := [folder for folder in folders if folder not in patched]:
            if "$" in value or name == "PATH" or name.startswith("LD_L"):
                self.prepend[name] = list(dict.fromkeys([*self.prepend.get(name, ()), *kept]))
            else:
                self.settings[name] = Setting("env", name, value)

    def variable(self, line: Line, name: str, value: str, env: Mapping[str, str]) -> None:
        setting = Setting("env", name, value)
        meant = [fix.name for fix in self.catalogue.values() if name in fix.mistaken_for]
        if name.endswith("PATH") and "/opt/rocm" in value:
            self.search_path(line, name, value)
        elif problem := variable_problem(name, value):
            self.leave(line, name, f"It {problem[0]}.")
        elif found := self.objection(setting, env):
            self.leave(line, setting, *found)
            if OVERRIDE_NAME.fullmatch(name) and self.host.in_scope(self.catalogue["gfx-override"].applies):
                self.fixes.add("gfx-override")
        elif OVERRIDE_NAME.fullmatch(name):
            posing = targets.from_override(value)
            safe = any(overrides.SUBSTITUTES.get(gpu.gfx) == posing for gpu in self.host.gpus)
            self.fixes.add("gfx-override" if safe else "rdna1-as-rdna2")
        elif not meant and name not in MASKS:
            self.settings[name] = setting

    def name_fixes(self) -> None:
        """Where the settings are those of a fix, the profile names the fix."""
        for fix in self.catalogue.values():
            if fix.settings and all(self.settings.get(one.name) == one for one in fix.settings):
                self.fixes.add(fix.name)
                for one in fix.settings:
                    del self.settings[one.name]


def selectors(chosen: Sequence[Gpu], gpus: Sequence[Gpu]) -> list[str]:
    """By target where that says it, since like machines can then share the profile."""
    whole = all(gpu in chosen for gpu in gpus if gpu.gfx in {one.gfx for one in chosen})
    return list(dict.fromkeys(gpu.gfx if whole else gpu.pci for gpu in chosen))


def read_lines(reading: Reading, variables: list[Line], env: Mapping[str, str]) -> None:
    for line in foreign.modprobe_lines(reading.draft.snapshot):
        if line.blocks_driver:
            reading.draft.warn(
                f"{line.where} has `{line.text.strip()}`.",
                "The profile has the fix `remove-blacklist`; take it out if this is on purpose.",
            )
            reading.fixes.add("remove-blacklist")
        elif line.adoptable and line.path.startswith("/etc/"):
            reading.adopt.add(line.path)
            reading.option(line)
    for line in variables:
        if line.adoptable and line.variable:
            reading.adopt.add(line.path)
            reading.variable(line, *line.variable, env)
        elif concerns_gpu(line.text) and not line.text.lstrip().startswith("#"):
            reading.draft.note(
                f"{line.where} concerns ROCm but is more than one plain setting, so it stays as it is."
            )


def read(snapshot: Snapshot, catalogue: Mapping[str, Fix]) -> tuple[dict[str, Any], Draft]:
    """The profile for one host."""
    draft = Draft(snapshot)
    gpus = [gpu for gpu in snapshot.gpus if gpu.for_compute and gpu.gfx != UNKNOWN]
    if not gpus:
        raise HostError(
            "No AMD GPU could be named on this host.",
            "Load amdgpu there, or take it out of the inventory.",
            "refused",
        )
    if snapshot.generation and snapshot.generation["profile"].get("gpu"):
        draft.note("The host is managed already; this is the profile that it was last given.")
        return dict(snapshot.generation["profile"]), draft
    variables = foreign.variable_lines(snapshot)
    env = dict(line.variable for line in variables if line.adoptable and line.variable)
    visible, rocm = devices.visible(gpus, env) or gpus, snapshot.rocm.version if snapshot.rocm else ""
    driver = "dkms" if "amdgpu-dkms" in snapshot.packages else "in-tree"
    reading = Reading(draft, catalogue, Situation(visible, rocm, snapshot.running, driver))
    read_lines(reading, variables, env)
    reading.name_fixes()
    for path in (draft.ask("overwritten") or "").splitlines():
        draft.warn(
            f"{path} is not as its package installed it; an upgrade will undo that, "
            "and PyTorch wheels never saw it.",
            f"{PACK_IT} Then reinstall the package.",
        )
    if snapshot["runtime-link"] == "occupied":
        draft.warn(
            f"{paths.RUNTIME} was made by hand, and is left as it is.",
            f"{PACK_IT} Then move the folder away.",
        )
    discrete = [gpu for gpu in visible if not targets.is_integrated(gpu.gfx)]
    profile = {
        "gpu": (discrete or visible)[0].gfx,
        "rocm": {"version": rocm} if rocm else {},
        "fixes": sorted(reading.fixes),
        "module_options": options_of(reading.settings.values()),
        "env": {one.name: one.value for one in reading.settings.values() if one.kind == "env"},
        "prepend": reading.prepend,
        "devices": selectors(visible, gpus) if visible != gpus else [],
        "adopt": sorted(reading.adopt),
    }
    return {key: value for key, value in profile.items() if value}, draft


def share(
    profiles: Mapping[str, Mapping[str, Any]], taken: set[str]
) -> dict[str, tuple[dict[str, Any], list[str]]]:
    """Like machines get one profile, under a name that is free. Which files they adopt may differ."""
    groups: dict[str, list[str]] = defaultdict(list)
    for host, profile in profiles.items():
        groups[
            repr(
                sorted(
                    (key, sorted(value.items()) if isinstance(value, dict) else value)
                    for key, value in profile.items()
                    if key != "adopt"
                )
            )
        ].append(host)
    shared, used = {}, Counter[str]()
    for hosts in sorted(groups.values(), key=len, reverse=True):
        profile = {key: value for key, value in profiles[hosts[0]].items() if key != "adopt"}
        stem = profile["gpu"] if isinstance(profile["gpu"], str) else profile["gpu"][0]
        while (name := stem + (f"-{used[stem] + 1}" if used[stem] else "")) in taken or name in shared:
            used[stem] += 1
        shared[name] = profile, hosts
    return shared
