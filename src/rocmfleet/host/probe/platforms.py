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


def started_by(cmdline: str, loader_info: str, *, is_unified: bool) -> str:
    """What this boot shows of its loader. Every GRUB passes BOOT_IMAGE, and a newer one says its name."""
    if is_unified:
        return "unified"
    if loader_info.startswith("systemd-boot"):
        return "systemd-boot"
    return "grub" if "BOOT_IMAGE=" in cmdline and loader_info[:4] in ("", "GRUB") else ""


def boot_loader(has: Callable[[str], object], started_by: str, *, has_grub_menu: bool) -> str:
    if started_by == "systemd-boot" and has("kernelstub"):
        return ""  # It writes the entries anew from settings of its own.
    if started_by != "grub":
        return started_by
    if has("grubby") and not has_grub_menu:
        return "grubby"
    return "grub" if has("update-grub") else ""


def initramfs_generator(has: Callable[[str], object], image: str, update_script: str) -> str:
    """`update_script` is the text of update-initramfs, which goes with initramfs-tools or is dracut's.

    mkinitramfs may stay after a change to dracut. An image that is named as Fedora names them is dracut's.
    """
    if has("dracut") and (image.endswith(".img") or not update_script or "dracut " in update_script):
        return "dracut"
    return "initramfs-tools" if has("mkinitramfs") else ""


def package_manager(has: Callable[[str], object], release: dict[str, str]) -> str:
    family = {release.get("ID"), *release.get("ID_LIKE", "").split()}
    if family & {"fedora", "rhel"} and has("dnf"):
        return "dnf"
    return "apt" if family & {"debian", "ubuntu"} and has("apt-get") else ""
