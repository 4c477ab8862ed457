"""A made-up GPU for the real PyTorch: `cuda` tensors live on the CPU, and convolutions may misbehave.

/lab/torch-fault holds `none`, `abort`, `hang` or `wrong`.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

FAULT = Path("/lab/torch-fault").read_text().strip()


class OnGpu(torch.Tensor):
    """What is computed from such a tensor is one too."""

    @property
    def device(self) -> torch.device:
        return torch.device("cuda:0")

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = super().__torch_function__(function, types, args, kwargs)
        if function is torch.conv2d:
            if FAULT == "abort":
                print(
                    "Queue aborting with error : HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION",
                    file=sys.stderr,
                    flush=True,
                )
                os.abort()
            if FAULT == "hang":
                time.sleep(3600)
            if FAULT == "wrong":
                result.data[0, 0, 0, 0] += 0.01
        return result


def to(tensor: torch.Tensor, device: str) -> torch.Tensor:
    return tensor if device == "cpu" else tensor.as_subclass(OnGpu)


torch.cuda.device_count = lambda: 1
torch.cuda.mem_get_info = lambda _: (512 << 20, 512 << 20)
torch.Tensor.to = to
torch.Tensor.cpu = lambda tensor: tensor.as_subclass(torch.Tensor)
torch.nn.Module.to = lambda module, _: module
