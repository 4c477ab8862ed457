"""The initramfs, which holds its own copies of modprobe.d and of the amdgpu module.

`plan/mechanisms/initramfs.py` compares what each image holds with the host. `host/mechanisms/initramfs.py`
builds a new image beside the old one, unpacks it to check it, and only then renames it.
`host/platforms/generators.py` drives initramfs-tools or dracut.
"""

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, amend


@operation()
def initramfs() -> Commands:
    """Rebuild each initramfs that does not hold the module options and the driver that the host was given.

    Every other operation does this too. Call it by itself after an operation of your own that may have
    written an image. On a host that was never given a boot setting it does nothing.

    **Example:**

    .. code:: python

        apt.dist_upgrade(_sudo=True)
        operations.initramfs()
    """
    yield from amend("initramfs")
