"""Which GPUs programs see."""

from collections.abc import Mapping, Sequence

from rocmfleet.hardware import targets
from rocmfleet.hardware.gpus import Gpu
from rocmfleet.plan.draft import Draft

MASK = "ROCR_VISIBLE_DEVICES"
HIP_MASK = "HIP_VISIBLE_DEVICES"


def is_named(gpu: Gpu, selector: str) -> bool:
    by_address = selector in (gpu.pci, gpu.pci.removeprefix("0000:"), gpu.uuid.lower())
    return by_address or targets.matches(gpu.gfx, selector)


def select(draft: Draft, gpus: Sequence[Gpu], selectors: Sequence[str]) -> list[Gpu]:
    chosen = []
    for selector in selectors:
        named = [gpu for gpu in gpus if is_named(gpu, selector)]
        if not named and not (selector.startswith("gpu-") and any(gpu.node is None for gpu in gpus)):
            have = ", ".join(f"{gpu} {gpu.uuid}".strip() for gpu in gpus)
            draft.refuse(f"`devices` names {selector}, and the host has {have}.", "Correct the profile.")
        chosen += named
    return list(dict.fromkeys(chosen))


def mask(draft: Draft, gpus: Sequence[Gpu], chosen: Sequence[Gpu]) -> dict[str, str]:
    """By UUID where that names one GPU; otherwise by ROCr's index, which counts GPUs in KFD order."""
    if not chosen or any(gpu.node is None for gpu in chosen):
        draft.warn("The device mask waits until the driver is up.", "Apply again then.")
        return {}
    uuids = [gpu.uuid for gpu in gpus]
    tokens = (gpu.uuid if gpu.uuid and uuids.count(gpu.uuid) == 1 else str(gpus.index(gpu)) for gpu in chosen)
    return {MASK: ",".join(tokens)}


def through(value: str, gpus: Sequence[Gpu]) -> list[Gpu]:
    """As the runtimes read a mask: a token that names no new GPU silently ends the list."""
    seen: list[Gpu] = []
    for token in (token.strip().lower() for token in value.split(",")):
        named = [
            gpu
            for index, gpu in enumerate(gpus)
            if token == str(index) or (len(token) > 4 and gpu.uuid.lower().startswith(token))
        ]
        if len(named) != 1 or named[0] in seen:
            break
        seen += named
    return seen


def visible(
    gpus: Sequence[Gpu], env: Mapping[str, str], masks: Sequence[str] = (MASK, HIP_MASK)
) -> list[Gpu]:
    for name in masks:
        if name in env:
            gpus = through(env[name], gpus)
    return list(gpus)
