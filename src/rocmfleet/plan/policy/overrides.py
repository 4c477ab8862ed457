"""HSA_OVERRIDE_GFX_VERSION: which values are safe for which GPU, and how to give each its own."""

from collections.abc import Mapping, Sequence
from typing import Literal

from rocmfleet.fixes.fix import within
from rocmfleet.hardware import targets
from rocmfleet.hardware.gpus import Gpu
from rocmfleet.plan.draft import Draft
from rocmfleet.profile.values import OVERRIDE

# A substitute's code uses nothing that the real GPU lacks (LLVM's feature lists).
SUBSTITUTES = {
    **dict.fromkeys(("gfx902", "gfx909", "gfx90c"), "gfx900"),
    **dict.fromkeys(("gfx1011", "gfx1012", "gfx1013"), "gfx1010"),
    **dict.fromkeys(("gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"), "gfx1030"),
    "gfx1101": "gfx1100",
    "gfx1103": "gfx1102",
}
NATIVE_SINCE = {"gfx1101": ">=6.4"}
PER_NODE_SINCE = ">=6.4"
Rating = Literal["same", "safe", "unsafe"]


def rate(real: str, posing_as: str) -> Rating:
    if real == posing_as:
        return "same"
    return "safe" if SUBSTITUTES.get(real) == posing_as else "unsafe"


def safe_substitute(gpu: Gpu, rocm: str, libraries: frozenset[str]) -> str | None:
    native = gpu.gfx in libraries or (gpu.gfx in NATIVE_SINCE and within(rocm, NATIVE_SINCE[gpu.gfx]))
    return None if native else SUBSTITUTES.get(gpu.gfx)


def variables(draft: Draft, wanted: Mapping[Gpu, str], visible: Sequence[Gpu], rocm: str) -> dict[str, str]:
    """One variable if it suits every visible GPU; otherwise one for each KFD node."""
    for value in set(wanted.values()):
        if all(wanted.get(gpu, gpu.gfx) == value for gpu in visible):
            return {OVERRIDE: targets.as_override(value)}
    if not wanted:
        return {}
    if not within(rocm, PER_NODE_SINCE):
        draft.refuse(
            f"One {OVERRIDE} would hit all of {', '.join(map(str, visible))}, and "
            f"{'ROCm ' + rocm if rocm else 'an unknown ROCm'} cannot take one for each.",
            "Choose GPUs with `devices:`, or move to ROCm 6.4 or later.",
        )
        return {}
    if any(gpu.node is None for gpu in visible):
        draft.warn("The overrides wait until the driver is up: they go by KFD node.", "Apply again then.")
        return {}
    return {f"{OVERRIDE}_{gpu.node}": targets.as_override(value) for gpu, value in wanted.items()}


def effective_target(gpu: Gpu, env: Mapping[str, str], rocm: str) -> str:
    own = env.get(f"{OVERRIDE}_{gpu.node}") if within(rocm, PER_NODE_SINCE) else None
    return targets.from_override(own or env.get(OVERRIDE, "")) or gpu.gfx
