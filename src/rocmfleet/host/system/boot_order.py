"""Whether the UEFI firmware would start another boot loader than the one that it started this time."""

from __future__ import annotations

import os
import struct
import uuid
from typing import NamedTuple

from rocmfleet.host.probe import firmware

IS_ACTIVE = 1
# The type and the subtype of a node of a device path.
PARTITION, FILE = (4, 1), (4, 4)
PARTITIONS = "/dev/disk/by-partuuid"


class BootOption(NamedTuple):
    title: str
    partition: str
    folder: str
    """Of its loader. One for a network or a whole disk has none, and usually falls through to the next."""


def numbers(name: str) -> list[int]:
    return [number for (number,) in struct.iter_unpack("<H", firmware.variable(name, firmware.GLOBAL))]


def boot_option(number: int) -> BootOption:
    """Read a Boot#### variable: attributes, the length of the device path, a title, and that path."""
    data = firmware.variable(f"Boot{number:04X}", firmware.GLOBAL)
    if len(data) < 6 or not data[0] & IS_ACTIVE:
        return BootOption("", "", "")
    end = next((at for at in range(6, len(data), 2) if data[at : at + 2] == b"\0\0"), len(data))
    path, partition, file = data[end + 2 :][: int.from_bytes(data[4:6], "little")], "", ""
    while len(path) >= 4:
        size = max(4, int.from_bytes(path[2:4], "little"))
        if (path[0], path[1]) == PARTITION and len(path) >= 40:
            partition = str(uuid.UUID(bytes_le=path[24:40]))
        elif (path[0], path[1]) == FILE:
            file = path[4:size].decode("utf-16-le", "replace")
        path = path[size:]
    folder = file.lower().rpartition("\\")[0].strip("\\")
    return BootOption(data[6:end].decode("utf-16-le", "replace"), partition, folder)


def is_on_a_disk(option: BootOption) -> bool:
    """The firmware passes over an option whose disk has been taken out."""
    is_gone = (
        option.partition and os.path.isdir(PARTITIONS) and option.partition not in os.listdir(PARTITIONS)
    )
    return bool(option.folder) and not is_gone


def other_loader() -> str:
    """The title of the option that the firmware takes next, if that is another system's."""
    booted = numbers("BootCurrent")
    if not booted:
        return ""
    current = boot_option(booted[0])
    for number in numbers("BootNext"):
        if number != booted[0]:
            return boot_option(number).title or f"Boot{number:04X}"
    for number in numbers("BootOrder"):
        option = boot_option(number)
        if number == booted[0] or (option.partition, option.folder) == (current.partition, current.folder):
            return ""
        if is_on_a_disk(option):
            # After a boot from a disk's default loader, shim and grub-install put their own option first.
            was_default_loader = current.folder in ("", "efi\\boot")
            return "" if was_default_loader and "microsoft" not in option.folder else option.title
    return ""
