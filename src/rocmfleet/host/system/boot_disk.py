"""Getting what was written to /boot and the ESP to where a loader finds it after a power cut."""

from __future__ import annotations

import fcntl
import os

from rocmfleet.host.probe.menus import BOOT_ROOTS
from rocmfleet.host.reading import peek
from rocmfleet.host.system.commands import run

FREEZE, THAW = 0xC0045877, 0xC0045878


def settle() -> None:
    """GRUB replays no journal. ext4 empties its own at a sync, and XFS only when it is frozen.

    The root file system is never frozen: were this process to die then, the host would hang.
    """
    run("sync", "--file-system", *filter(os.path.isdir, BOOT_ROOTS), limit="rebuild")
    mounts = (row.split() for row in peek("/proc/self/mounts").splitlines())
    is_separate = os.stat("/boot").st_dev != os.stat("/").st_dev
    if is_separate and any(row[1:3] == ["/boot", "xfs"] for row in mounts):
        descriptor = os.open("/boot", os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, FREEZE)
            fcntl.ioctl(descriptor, THAW)
        finally:
            os.close(descriptor)
