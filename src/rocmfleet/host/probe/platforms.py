"""The one place that decides which boot loader, initramfs generator and package manager a host has.

`has` says whether a tool is installed. An empty name means none that we can drive. `host/platforms` has
the code for each name.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable


def os_release(text: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in text.split("\n"))
    return {key: value.strip("\"'") for key, equals, value in pairs if equals}


def boot_loader(has: Callable[[str], object], *, has_grub_menu: bool) -> str:
    if has("grubby") and not has_grub_menu:
        return "grubby"
    return "grub" if has("update-grub") else ""


def initramfs_generator(has: Callable[[str], object], image: str) -> str:
    """An image that is named as Fedora names them is dracut's, even beside initramfs-tools."""
    if has("mkinitramfs") and not (image.endswith(".img") and has("dracut")):
        return "initramfs-tools"
    return "dracut" if has("dracut") else ""


def package_manager(has: Callable[[str], object], release: dict[str, str]) -> str:
    family = {release.get("ID"), *release.get("ID_LIKE", "").split()}
    if family & {"fedora", "rhel"} and has("dnf"):
        return "dnf"
    return "apt" if family & {"debian", "ubuntu"} and has("apt-get") else ""
