"""Encrypted disks that a boot cannot do without.

Nothing on a running host shows that one will open by itself: a key file may be inside the disk, a key
script may ask, and a TPM may want a PIN or have been locked by an update. So all of them count.
"""

from __future__ import annotations

import os
from typing import Collection

from rocmfleet.host.reading import names, peek, read
from rocmfleet.host.system.commands import attempt

SYSTEM_FOLDERS = ("/", "/boot", "/usr", "/var")
OPTIONAL = {"noauto", "nofail"}
KERNEL_ARGUMENTS = (
    "rd.luks.uuid=",
    "rd.luks.name=",
    "luks.uuid=",
    "luks.name=",
    "cryptdevice=",
    "cryptopts=",
)
GRUB_FILES = ("/etc/default/grub", "/boot/grub/grub.cfg", "/boot/grub2/grub.cfg")


def encrypted_under(device: str) -> list[str]:
    """The dm-crypt devices at or beneath this folder of sysfs."""
    if peek(device + "/dm/uuid").startswith(("CRYPT-LUKS", "CRYPT-PLAIN")):
        return [peek(device + "/dm/name")]
    return [
        name for lower in names(device + "/slaves") for name in encrypted_under(f"{device}/slaves/{lower}")
    ]


def disks_under(folders: Collection[str]) -> list[str]:
    """What is encrypted beneath the file systems that are mounted on these folders."""
    found = []
    for row in peek("/proc/self/mountinfo").splitlines():
        fields, after = (part.split() for part in row.split(" - ", 1))
        if fields[4] not in folders:
            continue
        if (
            after[0] == "zfs"
            and attempt("zfs", "get", "-Hovalue", "encryption", after[1]).output[:3] == "aes"
        ):
            found.append(after[1])
        # btrfs shows a device number of its own, so its disk goes by name.
        found += encrypted_under("/sys/dev/block/" + fields[2])
        found += encrypted_under("/sys/class/block/" + os.path.basename(os.path.realpath(after[1])))
    return found


def is_opened_by_grub() -> bool:
    lines = (line.strip() for path in GRUB_FILES for line in (read(path) or "").splitlines())
    return any(
        line.replace('"', "").startswith(("GRUB_ENABLE_CRYPTODISK=y", "cryptomount ")) for line in lines
    )


def awaited_disks() -> set[str]:
    """The mapped disks that /etc/fstab makes a boot wait for, whatever /etc/crypttab says of them."""
    rows = ([*line.split(), "", "", ""] for line in (read("/etc/fstab") or "").splitlines())
    needed = [row for row in rows if row[0][:1] not in ("", "#") and not OPTIONAL & {*row[3].split(",")}]
    named = {os.path.basename(row[0]) for row in needed if row[0].startswith("/dev/mapper/")}
    return named.union(disks_under([row[1] for row in needed]))


def listed_disks() -> list[str]:
    """The disks of /etc/crypttab, less those that a boot does not wait for or that a plain key file opens."""
    found, awaited = [], awaited_disks()
    for line in (read("/etc/crypttab") or "").splitlines():
        name, _, key, listed = [*line.split(), "", "", "", ""][:4]
        options = {option.partition("=")[0] for option in listed.split(",")}
        is_optional = options & OPTIONAL and "initramfs" not in options and name not in awaited
        if name[:1] in ("", "#") or is_optional:
            continue
        has_key_file = key.startswith("/") and os.path.exists(key) and "keyscript" not in options
        if not has_key_file or (is_opened_by_grub() and not key.startswith("/dev/")):
            found.append(name)
    return found


def locked_disks() -> list[str]:
    """The names of the encrypted disks for which a boot may stop and ask."""
    disks = list(dict.fromkeys([*disks_under(SYSTEM_FOLDERS), *listed_disks()]))
    is_named = any(word.startswith(KERNEL_ARGUMENTS) for word in peek("/proc/cmdline").split())
    return disks or (["the root disk"] if is_named else [])
