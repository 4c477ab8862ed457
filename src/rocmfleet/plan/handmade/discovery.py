"""First profiles from what hosts have: plain hand-made settings are carried over, the rest explained.

A variable is carried over with the value that it has, so that applying the profile changes nobody's
environment. The one exception is an override that would harm the GPU, and the plan shows that.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rocmfleet.fixes.fix import Fix, Setting, options_of
from rocmfleet.hardware import targets
from rocmfleet.hardware.gpus import UNKNOWN
from rocmfleet.host import paths
from rocmfleet.host.errors import RefusedError
from rocmfleet.host.mechanisms.packages import hand_patched_libraries
from rocmfleet.plan import ownership
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.handmade import modprobe_lines, variables
from rocmfleet.plan.handmade.variables import VariableLine
from rocmfleet.plan.mechanisms import modprobe
from rocmfleet.plan.model.calls import Question
from rocmfleet.plan.model.results import Finding, HostStatus, Level
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.plan.policy import devices
from rocmfleet.plan.policy.applicability import Applicability, HostTraits
from rocmfleet.plan.policy.derivation import derive
from rocmfleet.problems import InputError
from rocmfleet.profile.document import Document
from rocmfleet.profile.library import Library
from rocmfleet.profile.values import OVERRIDE_NAME, is_adoptable, variable_problem

PACK_IT = "Pack the patched prefix as an archive, and name it under `runtime`."
OVERRIDE_FIXES = ("gfx-override", "rdna1-as-rdna2")


@dataclass(frozen=True)
class Discovery:
    profile: dict[str, Any]
    draft: Draft

    @property
    def questions(self) -> list[Question[Any]]:
        return self.draft.questions

    @property
    def blocked(self) -> HostStatus | None:
        return self.draft.blocked


@dataclass
class Reading:
    """One host's profile, while it is put together."""

    draft: Draft
    library: Library
    catalogue: Mapping[str, Fix]
    host: HostTraits
    fixes: set[str] = field(default_factory=set)
    settings: dict[str, Setting] = field(default_factory=dict)
    accepted: set[str] = field(default_factory=set)
    adopt: set[str] = field(default_factory=set)

    @property
    def profile(self) -> dict[str, Any]:
        discrete = [gpu for gpu in self.host.gpus if not targets.is_integrated(gpu.gfx)]
        is_release = re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}){1,2}", self.host.rocm)
        profile = {
            "gpu": (discrete or self.host.gpus)[0].gfx,
            "rocm": {"version": self.host.rocm} if is_release else {},
            "fixes": sorted(self.fixes),
            "module_options": options_of(self.settings.values()),
            "env": {name: setting.value for name, setting in self.settings.items() if setting.kind == "env"},
            "accept_risk": sorted(self.accepted),
            "adopt": sorted(self.adopt),
        }
        return {key: value for key, value in profile.items() if value}

    def environment_of(self, profile: Mapping[str, Any]) -> dict[str, str] | None:
        """The variables that a profile would give this host; None if it would be rejected or refused."""
        draft = Draft(self.draft.snapshot)
        try:
            resolved = self.library.amended("discover", Document("discover", dict(profile)))
        except InputError:
            return None
        env = derive(draft, resolved, self.catalogue).env
        return None if draft.blocked else env

    def can_adopt(self, path: str) -> bool:
        return is_adoptable(path) and not ownership.write_obstacle(self.draft.snapshot, path)

    def verdicts(self, setting: Setting, env: Mapping[str, str]) -> list[Finding]:
        """What a plan would say of this setting in a profile."""
        draft = Draft(self.draft.snapshot)
        Applicability(draft, self.host, self.catalogue, ()).setting(setting, env)
        return draft.findings

    def leave_out(self, where: str, setting: Setting, why: str, hint: str = "") -> None:
        self.draft.warn(f"{where}: {setting} is not carried over, so `apply` takes it away. {why}", hint)

    def option_objection(self, setting: Setting) -> tuple[str, str] | None:
        """Why a profile should not have this option, and what to do instead."""
        for unsuitable in modprobe.unsuitable_for(self.draft, setting.name, setting.value):
            if unsuitable.expected:
                return f"It takes {unsuitable.expected}.", ""
            return "This kernel has no such parameter, and ignores it.", ""
        return next(((verdict.message, verdict.hint) for verdict in self.verdicts(setting, {})), None)

    def read_options(self) -> None:
        """Of several lines that set one option the last wins, and ours will come after all of them."""
        snapshot = self.draft.snapshot
        lines = [line for line in modprobe_lines.modprobe_lines(snapshot) if not line.retired]
        winners = {name: line for line in lines for name in line.options}
        for line in lines:
            if line.blocks_driver:
                self.draft.warn(
                    f"{line.where} has `{line.text.strip()}`.",
                    "The profile has the fix `remove-blacklist`; take it out if this is on purpose.",
                )
                self.fixes.add("remove-blacklist")
            elif line.sets_gpu_options and line.obstacle:
                self.draft.note(f"{line.where} stays as it is: {line.obstacle}.")
            elif line.sets_gpu_options and snapshot.kernels and self.can_adopt(line.path):
                self.adopt.add(line.path)
                for name in (name for name in line.options if not winners[name].obstacle):
                    setting = Setting("option", name, winners[name].options[name])
                    if objection := self.option_objection(setting):
                        self.leave_out(winners[name].where, setting, *objection)
                    else:
                        self.settings[name] = setting

    def read_variable(self, line: VariableLine, env: Mapping[str, str]) -> None:
        setting = Setting("env", line.name, line.value or "")
        if problem := variable_problem(setting.name, setting.value):
            verdicts = [Finding(Level.ERROR, f"It {problem[0]}.")]
        else:
            verdicts = self.verdicts(setting, env)
        harm = next((verdict for verdict in verdicts if verdict.level == Level.ERROR), None)
        if harm and OVERRIDE_NAME.fullmatch(setting.name):
            self.leave_out(line.where, setting, harm.message, harm.hint)
            if self.host.in_scope(self.catalogue["gfx-override"].applies):
                self.fixes.add("gfx-override")
                self.draft.note(
                    "The profile has the fix `gfx-override` in its place, which chooses a safe value."
                )
            return
        self.settings[setting.name] = setting
        if harm:
            self.accepted.add(setting.name)
        for verdict in verdicts:
            self.draft.warn(f"{line.where} is carried over as it is. {verdict.message}", verdict.hint)

    def read_variables(self, lines: list[VariableLine], env: Mapping[str, str]) -> None:
        for line in lines:
            if paths.RUNTIME in line.raw and not self.draft.snapshot.facts["runtime"]["active"]:
                self.draft.warn(f"{line.where} points at a runtime that was patched by hand.", PACK_IT)
            if not line.obstacle and self.can_adopt(line.path):
                self.adopt.add(line.path)
                self.read_variable(line, env)
            elif line.concerns_gpu:
                why = line.obstacle or "its file cannot be changed, or has a name that a profile cannot hold"
                self.draft.note(f"{line.where} stays as it is: {why}.")

    def name_fixes(self) -> None:
        """Where a fix gives exactly the settings that the host has, the profile names the fix."""
        if "gfx-override" in self.fixes and self.environment_of(self.profile) is None:
            self.fixes.remove("gfx-override")
        for fix in self.catalogue.values():
            has_them = fix.settings and all(self.settings.get(own.name) == own for own in fix.settings)
            if (
                has_them
                and not fix.derived
                and not self.accepted.intersection(own.name for own in fix.settings)
            ):
                self.fixes.add(fix.name)
                for setting in fix.settings:
                    del self.settings[setting.name]
        overrides = [name for name in self.settings if OVERRIDE_NAME.fullmatch(name)]
        for name in OVERRIDE_FIXES if overrides else ():
            others = {key: value for key, value in self.profile["env"].items() if key not in overrides}
            with_fix = self.profile | {"env": others, "fixes": sorted({*self.fixes, name})}
            if self.environment_of(with_fix) == self.environment_of(self.profile):
                self.fixes.add(name)
                self.settings = {
                    key: setting for key, setting in self.settings.items() if key not in overrides
                }
                break


def tell_of_hand_patching(draft: Draft) -> None:
    for path in draft.ask(hand_patched_libraries) or ():
        draft.warn(
            f"{path} is not as its package installed it; an upgrade will undo that, "
            "and PyTorch wheels never saw it.",
            f"{PACK_IT} Then reinstall the package.",
        )
    if draft.snapshot.facts["runtime"]["is_occupied"]:
        draft.warn(
            f"{paths.RUNTIME} was made by hand, and is left as it is.",
            f"{PACK_IT} Then move the folder away.",
        )


def read(snapshot: Snapshot, library: Library, catalogue: Mapping[str, Fix]) -> Discovery:
    """The profile for one host."""
    draft = Draft(snapshot)
    gpus = [gpu for gpu in snapshot.gpus if gpu.for_compute and gpu.gfx != UNKNOWN]
    if not gpus:
        raise RefusedError(
            "No AMD GPU could be named on this host.",
            "Load amdgpu there, or take it out of the inventory.",
        )
    if snapshot.generation and snapshot.generation["profile"].get("gpu"):
        draft.note("The host is managed already; this is the profile that it was last given.")
        return Discovery(dict(snapshot.generation["profile"]), draft)
    lines = [line for line in variables.with_obstacles(draft, None, ()) if not line.retired]
    env = {line.name: line.value or "" for line in lines if not line.obstacle}
    rocm = snapshot.rocm_version
    driver = "dkms" if "amdgpu-dkms" in snapshot.packages else "in-tree"
    host = HostTraits(devices.visible(gpus, env) or gpus, rocm, snapshot.running, driver)
    reading = Reading(draft, library, catalogue, host)
    reading.read_options()
    reading.read_variables(lines, env)
    if reading.environment_of(reading.profile | {"fixes": []}) is None:
        draft.warn("The hand-made settings together are more than a profile can hold, so none is taken over.")
        reading = Reading(draft, library, catalogue, host)
    reading.name_fixes()
    tell_of_hand_patching(draft)
    draft.findings[:] = dict.fromkeys(draft.findings)
    return Discovery(reading.profile, draft)
