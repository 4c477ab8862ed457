"""Settings for applications that follow from the GPU: rocmforge's tuning, and ONNX Runtime's."""

from collections.abc import Mapping, Sequence
from typing import Any

from rocmfleet.fixes.fix import within
from rocmfleet.hardware import targets
from rocmfleet.hardware.gpus import Gpu
from rocmfleet.plan.draft import Draft

# KFD does not publish it; it is the same on every GPU of these families.
MAX_WORKGROUP = 1024
USUAL_LDS = 64 << 10
DEFINES = {
    "block_size": "BLOCK_SIZE",
    "warp_size": "WARP_SIZE",
    "use_lds": "USE_LDS",
    "tile_k": "TILE_SIZE_K",
    "tile_n": "TILE_SIZE_N",
}
CPU = "CPUExecutionProvider"


def wave_size(gpu: Gpu) -> int:
    return gpu.wave_size or (32 if targets.family(gpu.gfx).startswith("rdna") else 64)


def rocforge(draft: Draft, gpus: Mapping[Gpu, str], given: Mapping[str, str]) -> dict[str, str]:
    """`gpus` maps each visible GPU to its effective target."""
    waves, lds = set(map(wave_size, gpus)), min(gpu.lds_bytes or USUAL_LDS for gpu in gpus)
    if len(waves) > 1:
        draft.refuse(
            "One tuning cannot suit GPUs with waves of 32 and of 64.", "Choose GPUs with `devices:`."
        )
    wave = min(waves)
    small = any(targets.family(gpu.gfx) in ("rdna1", "rdna2") for gpu in gpus)
    values = {"block_size": 8 * wave, "warp_size": wave, "use_lds": 1, "tile_k": wave, "tile_n": wave}
    values["lds_size"] = 16 << 10 if small else min(lds, USUAL_LDS)
    values |= {
        key: int(text) if text.isdigit() else int(text.lower() in ("true", "on", "yes"))
        for key, text in given.items()
    }
    block = values["block_size"]
    limits = {
        "warp_size": (values["warp_size"] == wave, f"this GPU's waves have {wave} threads"),
        "block_size": (
            0 < block <= MAX_WORKGROUP and block % wave == 0,
            f"it has to be a multiple of {wave}, up to {MAX_WORKGROUP}",
        ),
        "lds_size": (values["lds_size"] <= lds, f"a workgroup of this GPU has {lds} bytes of LDS"),
        **{tile: (values[tile] > 0, "it has to be above 0") for tile in ("tile_k", "tile_n")},
    }
    for key, (holds, limit) in limits.items():
        if not holds:
            draft.refuse(f"tuning.{key} is {values[key]}, but {limit}.", "Correct it, or leave it out.")
    offload = sorted(set(gpus.values()))
    flags = [
        *(f"-D{name}={values[key]}" for key, name in DEFINES.items()),
        *(f"--offload-arch={target}" for target in offload),
    ]
    variables = {f"ROCFORGE_{key.upper()}": str(value) for key, value in values.items()}
    return variables | {"ROCFORGE_OFFLOAD_ARCH": ",".join(offload), "ROCFORGE_HIPCC_FLAGS": " ".join(flags)}


def onnx(draft: Draft, mode: str, gpus: Sequence[Gpu], rocm: str) -> dict[str, Any]:
    """GroupQueryAttention has GPU kernels for CDNA2 and later only; fusions would bring it in."""
    families = {targets.family(gpu.gfx) for gpu in gpus}
    complete = families <= {"cdna2", "cdna3", "cdna4"}
    if mode == "auto":
        if complete:
            mode = "standard"
        elif families & {"gcn5", "rdna1"}:
            mode = "cpu-only"
        else:
            mode = "rdna3-compatible"
    elif mode == "standard" and not complete:
        draft.warn(
            "ONNX mode `standard` is reported to fail in GroupQueryAttention on this GPU.", "Use `auto`."
        )
    # ROCm 7.0 is the last release with the ROCm provider. A reader skips what its build lacks.
    on_gpu = []
    if not rocm or within(rocm, "<7.1"):
        on_gpu.append("ROCMExecutionProvider")
    if not within(rocm, "<7.1"):
        on_gpu.append("MIGraphXExecutionProvider")
    return {
        "format": 1,
        "mode": mode,
        "gpus": [gpu.gfx for gpu in gpus],
        "providers": [CPU] if mode == "cpu-only" else [*on_gpu, CPU],
        "graph_optimization_level": "ORT_ENABLE_BASIC" if mode == "rdna3-compatible" else "ORT_ENABLE_ALL",
    }
