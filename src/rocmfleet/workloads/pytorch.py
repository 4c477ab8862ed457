"""PyTorch workloads. Each runs on the CPU and on every GPU from the same seed, and must agree.

Usage: python pytorch.py NAME [DEVICE]
"""

from __future__ import annotations

import functools
import json
import sys
import time
from typing import Any, Callable

try:
    import torch
    from torch import nn
    from torch.nn import functional
except ModuleNotFoundError as error:
    print("RESULT", json.dumps({"missing": error.name}))
    sys.exit(1)

# Error is the largest difference over the largest value. docs/figures.md has the measurements.
SINGLE, TRAINED, HALF = 2e-4, 1e-3, 1e-2
BLOCK_BYTES = 64 << 20


@functools.lru_cache(maxsize=None)
def noise(device: str, *shape: int, seed: int = 0) -> Any:
    """Drawn on the CPU, so that every device gets the same numbers, and once, so it is not timed."""
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)).to(device)


def gradients(model: Any, output: Any) -> list[Any]:
    output.float().square().mean().backward()
    return [output, next(model.parameters()).grad]


def tensors(device: str) -> list[Any]:
    left, right = noise(device, 1024, 1024), noise(device, 1024, 1024, seed=1)
    product = left @ right
    return [product, (left * right + 1).relu().sum(0), (product / 32).softmax(1), left.t().cumsum(0)]


def conv2d(device: str) -> list[Any]:
    """The smallest known reproducer of the RDNA1 fault, over sizes that pick different kernels."""
    convolution = nn.Conv2d(3, 16, 3, padding=1).to(device)
    return [convolution(noise(device, 1, 3, size, size)) for size in (32, 42, 44, 64, 128, 224, 512)]


def convolutions(device: str) -> list[Any]:
    model = nn.Sequential(
        nn.Conv2d(3, 32, 7, stride=2, padding=3),
        nn.Tanh(),
        nn.Conv2d(32, 32, 3, padding=2, dilation=2, groups=32),
        nn.Conv2d(32, 64, 1),
        nn.Conv2d(64, 64, 3, padding=1),
        nn.ConvTranspose2d(64, 8, 2, stride=2),
    ).to(device)
    return gradients(model, model(noise(device, 8, 3, 96, 96)))


def training(device: str) -> list[Any]:
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.SiLU(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(16 * 16 * 16, 10)),
    ).to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images, labels = noise(device, 64, 3, 32, 32), torch.randint(10, (64,)).to(device)
    losses = []
    for _ in range(20):
        optimiser.zero_grad()
        loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.detach())
    return [torch.stack(losses), model(images)]


def yolo(device: str) -> list[Any]:
    def block(inputs: int, outputs: int, kernel: int, stride: int = 1) -> Any:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU()).to(device)

    fine = block(32, 64, 3, 2)(block(3, 32, 3, 2)(noise(device, 2, 3, 320, 320)))
    coarse = block(64, 128, 3, 2)(fine + block(32, 64, 3)(block(64, 32, 1)(fine)))
    pyramid = [coarse, *(functional.max_pool2d(coarse, size, 1, size // 2) for size in (5, 9))]
    upsampled = functional.interpolate(block(384, 64, 1)(torch.cat(pyramid, 1)), scale_factor=2.0)
    return [block(128, 255, 1)(torch.cat([upsampled, fine], 1))]


def attention(device: str) -> list[Any]:
    layer = nn.TransformerEncoderLayer(256, 8, 512, 0.0, "gelu", batch_first=True).to(device)
    output = layer(noise(device, 8, 256, 256))
    return gradients(layer, output * noise(device, 8, 256, 256, seed=1))


def mixed_precision(device: str) -> list[Any]:
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1), nn.GELU(), nn.Flatten(), nn.Linear(32 * 32 * 32, 64)
    ).to(device)
    # The CPU's answer is the reference, so it stays in single precision.
    with torch.autocast("cuda", enabled=device != "cpu"):
        output = model(noise(device, 32, 3, 32, 32))
    return gradients(model, output.float() * 32)


def memory(device: str) -> list[Any]:
    """Fill half of the free memory, each block differently, and read all of it back."""
    free = 8 * BLOCK_BYTES if device == "cpu" else torch.cuda.mem_get_info(device)[0]
    pattern = torch.arange(BLOCK_BYTES // 4, dtype=torch.int32).to(device)
    blocks = [pattern + index for index in range(max(1, free // 2 // BLOCK_BYTES))]
    wrong = torch.stack([(block - index != pattern).sum() for index, block in enumerate(blocks)])
    return [(1 + wrong.sum()).float(), (blocks[-1] - len(blocks))[:4096].float()]


def eeg(device: str) -> list[Any]:
    """A permuted, reshaped signal into a convolution across all 129 electrodes."""
    signal = noise(device, 16, 200, 129).permute(0, 2, 1).reshape(16, 1, 129, 200)
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, (1, 33), padding=(0, 16), bias=False), nn.BatchNorm2d(8)),
        *(nn.Conv2d(8, 16, (129, 1), groups=8, bias=False), nn.ELU(), nn.AvgPool2d((1, 4))),
    ).to(device)
    return gradients(model, model(signal))


WORKLOADS: dict[str, tuple[Callable[[str], list[Any]], float]] = {
    "tensors": (tensors, SINGLE),
    "conv2d": (conv2d, SINGLE),
    "convolutions": (convolutions, SINGLE),
    "training": (training, TRAINED),
    "yolo": (yolo, SINGLE),
    "attention": (attention, SINGLE),
    "mixed-precision": (mixed_precision, HALF),
    "memory": (memory, 0.0),
    "eeg": (eeg, TRAINED),
}


def timed(workload: Callable[[str], list[Any]], device: str) -> tuple[list[Any], float, bool]:
    """The second run: the first one compiles kernels."""
    for _ in range(2):
        torch.manual_seed(0)
        started = time.perf_counter()
        outputs = workload(device)
        stayed = all(output.device.type == device.partition(":")[0] for output in outputs)
        fetched = [output.detach().float().cpu() for output in outputs]
    return fetched, time.perf_counter() - started, stayed


def error_of(computed: list[Any], expected: list[Any]) -> float:
    errors = [
        (result - reference).abs().max() / reference.abs().max()
        for result, reference in zip(computed, expected)
    ]
    return float(torch.stack(errors).nan_to_num(nan=1e9, posinf=1e9).max())


def measure(name: str, devices: list[str]) -> dict[str, Any]:
    workload, tolerance = WORKLOADS[name]
    if not devices:
        return {"on_gpu": False, "version": torch.__version__}
    # TF32 keeps 10 bits of mantissa, which would hide real errors.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    expected, cpu_seconds, _ = timed(workload, "cpu")
    runs = [timed(workload, device) for device in devices]
    seconds = max(run[1] for run in runs)
    return {
        "on_gpu": "cpu" not in devices and all(run[2] for run in runs),
        "version": torch.__version__,
        "error": max(error_of(run[0], expected) for run in runs),
        "tolerance": tolerance,
        "seconds": seconds,
        # The memory workload is sized to each device, so its times do not compare.
        "speedup": None if name == "memory" else cpu_seconds / seconds,
    }


def main(name: str, *chosen: str) -> int:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    result = measure(name, list(chosen) or gpus)
    print("RESULT", json.dumps(result))
    return 0 if result["on_gpu"] and result["error"] <= result["tolerance"] else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
