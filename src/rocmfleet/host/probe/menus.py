"""The menu of the boot loader that started this boot. One that is only left over on the disk is not read."""

from __future__ import annotations

import os

from rocmfleet.host import paths
from rocmfleet.host.probe import firmware, platforms
from rocmfleet.host.reading import names, peek, read, which

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.probe.records import BootMenu

GRUB_LINES = ("menuentry ", "submenu ", "linux", "set default=", "blscfg")
# Where systemd looks for the EFI system partition, and for the extended boot loader partition.
BOOT_ROOTS = ("/efi", "/boot", "/boot/efi")
LOADER_CHOICES = ("LoaderEntryOneShot", "LoaderEntryDefault", "LoaderEntryLastBooted")


def grub2_folder() -> str:
    """Where grub.cfg is on Fedora and RHEL. Under UEFI, RHEL 8 has it on the EFI system partition."""
    if os.path.isdir(firmware.VARIABLES) and os.path.exists("/etc/grub2-efi.cfg"):
        return os.path.dirname(os.path.realpath("/etc/grub2-efi.cfg"))
    return "/boot/grub2"


def grub_lines(folder: str) -> str:
    """The lines of grub.cfg, and of other people's part of custom.cfg, that say what boots."""
    menu = read(folder + "/grub.cfg")
    if menu is None:
        return ""
    before, _, rest = (read(folder + "/custom.cfg") or "").partition(paths.BEGIN)
    lines = "\n".join((menu, before, rest.partition(paths.END)[2])).split("\n")
    return "\n".join(line for line in lines if line == "}" or line.lstrip().startswith(GRUB_LINES))


def entry_files(*roots: str) -> dict[str, str]:
    """The entries of the Boot Loader Specification, and the command line that later ones will get."""
    found = [
        f"{root}/loader/entries/{name}"
        for root in roots
        for name in names(root + "/loader/entries")
        if name.endswith(".conf") and name[0] != "." and name != paths.FALLBACK_ENTRY
    ]
    texts = {path: read(path) for path in (*found, paths.KERNEL_CMDLINE, paths.STOCK_KERNEL_CMDLINE)}
    return {path: text for path, text in texts.items() if text is not None}


def boot_menu() -> BootMenu:
    cmdline, grub_menu = peek("/proc/cmdline"), grub_lines(paths.GRUB_FOLDER)
    started_by = platforms.started_by(
        cmdline, firmware.loader_text("LoaderInfo"), is_unified=bool(firmware.loader_text("StubInfo"))
    )
    loader = platforms.boot_loader(which, started_by, has_grub_menu=bool(grub_menu))
    menu, environment, entries = "", "", {}
    if loader == "systemd-boot":
        menu = "\n".join(read(root + "/loader/loader.conf") or "" for root in BOOT_ROOTS)
        environment = "\n".join(f"{name}={firmware.loader_text(name)}" for name in LOADER_CHOICES)
        entries = entry_files(*BOOT_ROOTS)
    elif started_by == "grub":
        folder = paths.GRUB_FOLDER if grub_menu else grub2_folder()
        menu, environment = grub_menu or grub_lines(folder), read(folder + "/grubenv") or ""
        if loader == "grubby" and ("blscfg" in menu or "\nlinux" not in "\n".join(menu.split())):
            entries = entry_files("/boot")
    return {
        "cmdline": cmdline,
        "boot_loader": loader,
        "boot_menu": menu,
        "boot_environment": environment,
        "boot_entries": entries,
    }
