"""Kernel arguments: a drop-in in /etc/default/grub.d, or the boot loader's entry files.

`plan/mechanisms/kernel_args.py` plans them, and `host/platforms/bootloader.py` is the interface to a loader.
"""

from collections.abc import Sequence

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, amend


@operation()
def kernel_args(arguments: Sequence[str]) -> Commands:
    """Add exactly these arguments to the kernel's command line. The host's own arguments stay.

    + arguments: each as it would be written on the command line

    They take effect at the next boot, which is a trial where the boot loader allows one. This never reboots.

    **Example:**

    .. code:: python

        operations.kernel_args(arguments=["iommu=pt"])
    """
    yield from amend("kernel_args", kernel_args=arguments)
