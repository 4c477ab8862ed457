"""The amdgpu kernel module: the kernel's own, AMD's DKMS package, or a patched tree built by DKMS.

`plan/mechanisms/driver.py` plans it, and `host/mechanisms/driver.py` drives DKMS.
"""

from collections.abc import Mapping
from typing import Any

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, amend


@operation()
def driver(settings: Mapping[str, Any]) -> Commands:
    """Choose the kernel module. It is built for every installed kernel, and loaded at the next boot.

    + settings: what a profile has under `driver`

    **Example:**

    .. code:: python

        operations.driver(settings={"source": "amdgpu-dkms", "version": "6.4.0"})
    """
    yield from amend("driver", driver=settings)
