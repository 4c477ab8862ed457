"""Whether a fix, or a raw setting, helps this host, does nothing there, or harms it."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rocmfleet.fixes.fix import Fix, Scope, Setting, within
from rocmfleet.hardware import targets
from rocmfleet.hardware.gpus import Gpu
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.handmade import modprobe_lines
from rocmfleet.plan.policy import devices, overrides
from rocmfleet.profile.values import OVERRIDE, OVERRIDE_NAME

# A wrong value for one of these leaves no system to confirm a boot or to log in to.
VITAL_ARGUMENTS = (
    "root",
    "rootfstype",
    "rootflags",
    "init",
    "rdinit",
    "systemd.unit",
    "single",
    "emergency",
    "rescue",
    "break",
    "rd.break",
)
ALSO_READ = (
    *(OVERRIDE, devices.MASK, devices.HIP_MASK, "CUDA_VISIBLE_DEVICES", "ROCM_PATH", "HIP_PATH", "ROCM_HOME"),
    *("PYTORCH_ROCM_ARCH", "GPU_MAX_HW_QUEUES", "ROCBLAS_TENSILE_LIBPATH", "HSA_ENABLE_PEER_SDMA"),
)


@dataclass(frozen=True)
class HostTraits:
    """What a fix's scope is held against: the host as it will be."""

    gpus: Sequence[Gpu]
    rocm: str
    kernel: str
    driver: str

    def __str__(self) -> str:
        gpus = " and ".join(dict.fromkeys(gpu.gfx for gpu in self.gpus))
        return f"{gpus} with ROCm {self.rocm}" if self.rocm else gpus

    def in_scope(self, scope: Scope) -> list[Gpu]:
        if not (
            within(self.rocm, scope.rocm)
            and within(self.kernel, scope.kernel)
            and scope.driver in ("", self.driver)
        ):
            return []
        return [gpu for gpu in self.gpus if targets.is_for(scope.gpus, gpu.gfx)]


@lru_cache(maxsize=1024)
def misspelling_of(name: str, known: frozenset[str]) -> str:
    near = difflib.get_close_matches(name.upper(), known, 1, 0.88)
    return near[0] if near and name not in known and not name.startswith("MIOPEN_DEBUG_") else ""


@dataclass(frozen=True)
class Applicability:
    """Holds fixes and settings against one host, and tells the draft what it finds."""

    draft: Draft
    host: HostTraits
    fixes: Mapping[str, Fix]
    accepted: Sequence[str]

    def harmful(self, names: Sequence[str], message: str, hint: str = "") -> None:
        if set(names) & set(self.accepted):
            self.draft.warn(f"{message} The profile accepts the risk.")
        else:
            self.draft.refuse(message, hint, risk=names[0])

    def without_effect(self, subject: str, why: str, hint: str = "") -> None:
        self.draft.warn(f"{subject} is without effect on {self.host}. {why}", hint)

    def fix(self, fix: Fix, setting: Setting | None = None) -> None:
        """Judge a fix, or a raw setting that does what it does."""
        subject = str(setting) if setting else f"The fix {fix.name}"
        names = (
            [setting.name, str(setting), setting.name.rpartition(".")[2], fix.name] if setting else [fix.name]
        )
        why = fix.elsewhere.get("why", f"It is for {fix.applies}.").strip()
        if fix.risk:
            self.harmful(names, f"{subject} is a risk. {fix.risk}")
        if self.host.in_scope(fix.applies):
            return
        if fix.harmful_elsewhere:
            instead = f"Use the fix `{fix.elsewhere['instead']}`." if "instead" in fix.elsewhere else ""
            self.harmful(names, f"{subject} is harmful on {self.host}. {why}", instead)
        else:
            self.without_effect(subject, why)

    def override(self, setting: Setting, node: str | None, env: Mapping[str, str]) -> None:
        posing, hit = targets.from_override(setting.value) or "", list(self.host.gpus)
        per_node = within(self.host.rocm, overrides.PER_NODE_SINCE)
        if node is None:
            hit = [gpu for gpu in hit if not (per_node and f"{OVERRIDE}_{gpu.node}" in env)]
        else:
            hit = [gpu for gpu in hit if gpu.node == int(node)]
            if not hit or not per_node:
                why = (
                    "It needs ROCm 6.4."
                    if hit
                    else "The suffix is a KFD node, CPUs counted, and this is no visible GPU's."
                )
                self.without_effect(str(setting), why, "The fix `gfx-override` works these out.")
        old_trick = self.host.in_scope(self.fixes["rdna1-as-rdna2"].applies) if posing == "gfx1030" else []
        harmed = [gpu for gpu in hit if overrides.rate(gpu.gfx, posing) == "unsafe" and gpu not in old_trick]
        if harmed:
            message = (
                f"{setting} would run {posing} code on {', '.join(map(str, harmed))}, "
                "which can hang the GPU or compute wrongly."
            )
            hint = "Use the fix `gfx-override`" + (", or `devices:`." if len(harmed) < len(hit) else ".")
            if {targets.family(gpu.gfx) for gpu in harmed} == {"rdna3"} and posing == "gfx1030":
                hint = (
                    "It means RDNA2, not CDNA3. For ONNX Runtime use `onnx: {mode: auto}`; "
                    "otherwise the fix `gfx-override`."
                )
            self.harmful([setting.name, str(setting)], message, hint)
        elif hit and all(gpu.gfx == posing for gpu in hit):
            self.without_effect(str(setting), "It names the GPU's own target.")

    def mask(self, setting: Setting, env: Mapping[str, str]) -> None:
        gpus = [gpu for gpu in self.draft.snapshot.gpus if gpu.for_compute]
        if setting.name == devices.HIP_MASK:
            gpus = devices.visible(gpus, env, [devices.MASK])
        seen = devices.through(setting.value, gpus)
        if len(seen) < len(setting.value.split(",")) and all(gpu.node is not None for gpu in gpus):
            message = (
                f"{setting} leaves programs {len(seen)} GPU(s): "
                "the list ends at the first entry that names no new one."
            )
            self.harmful([setting.name, str(setting)], message, "Use `devices:`.")

    def variable(self, setting: Setting, env: Mapping[str, str]) -> None:
        read = {own.name: fix for fix in self.fixes.values() for own in fix.settings if own.kind == "env"}
        meant = [fix for fix in self.fixes.values() if setting.name in fix.mistaken_for]
        if override := OVERRIDE_NAME.fullmatch(setting.name):
            self.override(setting, override[1], env)
        elif setting.name in (devices.MASK, devices.HIP_MASK):
            self.mask(setting, env)
        elif meant:
            real = ", ".join(map(str, meant[0].settings))
            self.draft.warn(
                f"{setting.name} is without effect: nothing reads it.",
                f"The real one is {real}; use the fix `{meant[0].name}`.",
            )
        elif real := misspelling_of(setting.name, frozenset({*read, *ALSO_READ})):
            self.draft.warn(
                f"{setting.name} is not a variable that ROCm is known to read.", f"Did you mean {real}?"
            )
        elif setting.name.startswith("MIOPEN_DEBUG_CONV_") and setting.name in read and setting.value == "1":
            self.draft.warn(f"{setting} is without effect: every family is on already, and 1 forces nothing.")

    def setting(self, setting: Setting, env: Mapping[str, str]) -> None:
        if setting.kind == "env":
            self.variable(setting, env)
        elif setting.kind == "argument" and (
            setting.name in VITAL_ARGUMENTS or modprobe_lines.blacklisting_arguments([setting.value])
        ):
            self.harmful(
                [setting.name, setting.value],
                f"The kernel argument {setting} can leave the host without its display or its root.",
            )
        for fix in self.fixes.values():
            for own in fix.settings:
                same_value = str(own).partition("=")[2] == str(setting).partition("=")[2]
                if own.name == setting.name and (same_value or not (fix.risk or fix.harmful_elsewhere)):
                    self.fix(fix, setting)
