"""Module options, in /etc/modprobe.d/zz-rocmfleet.conf.

`plan/mechanisms/modprobe.py` renders the file and checks each option against every installed kernel, by
the rules in `host/mechanisms/modprobe.py`. Each initramfs follows the file: see `initramfs.py`.
"""

from collections.abc import Mapping

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, amend


@operation()
def module_options(options: Mapping[str, Mapping[str, str | int]]) -> Commands:
    """Set exactly these kernel module parameters, and rebuild each initramfs that holds other ones.

    + options: for each module, its parameters and their values

    A value that the module could not parse is refused. The options take effect at the next boot, which is
    a trial where the boot loader allows one. This never reboots.

    **Example:**

    .. code:: python

        operations.module_options(options={"amdgpu": {"noretry": 0}})
    """
    yield from amend("module_options", module_options=options)
