"""The code for each name that `probe/platforms.py` can give."""

from __future__ import annotations

from rocmfleet.host.platforms import apt, dnf
from rocmfleet.host.platforms.bootloader import BootLoader
from rocmfleet.host.platforms.generators import Dracut, Generator, InitramfsTools
from rocmfleet.host.platforms.grub import Grub
from rocmfleet.host.platforms.grubby import Grubby
from rocmfleet.host.platforms.package_manager import PackageManager

BOOT_LOADERS: dict[str, BootLoader] = {"": BootLoader(), "grub": Grub(), "grubby": Grubby()}
GENERATORS: dict[str, Generator] = {"initramfs-tools": InitramfsTools(), "dracut": Dracut()}
PACKAGE_MANAGERS: dict[str, PackageManager] = {"apt": apt, "dnf": dnf}
