"""The code for each name that `probe/platforms.py` can give."""

from __future__ import annotations

from rocmfleet.host.platforms import apt, dnf
from rocmfleet.host.platforms.bootloader import BootLoader, UnifiedImages
from rocmfleet.host.platforms.generators import Dracut, Generator, InitramfsTools
from rocmfleet.host.platforms.grub import Grub, GrubWithEntryFiles
from rocmfleet.host.platforms.package_manager import PackageManager
from rocmfleet.host.platforms.systemd_boot import SystemdBoot

BOOT_LOADERS: dict[str, BootLoader] = {
    "": BootLoader(),
    "grub": Grub(),
    "grubby": GrubWithEntryFiles(),
    "systemd-boot": SystemdBoot(),
    "unified": UnifiedImages(),
}
GENERATORS: dict[str, Generator] = {"initramfs-tools": InitramfsTools(), "dracut": Dracut()}
PACKAGE_MANAGERS: dict[str, PackageManager] = {"apt": apt, "dnf": dnf}
