"""Copies, for root alone, of what somebody else wrote and a change is about to replace."""

from __future__ import annotations

import os
import shutil
import time

from rocmfleet.host import paths
from rocmfleet.host.reading import read_bytes
from rocmfleet.host.system import files

# A file name has 255 bytes, and a date and the staging suffix are added to it.
MAX_NAME = 200


def first_name(path: str) -> str:
    os.makedirs(paths.ORIGINALS, 0o700, exist_ok=True)
    name = os.fsdecode(os.fsencode(path.strip("/").replace("/", "%"))[-MAX_NAME:])
    return f"{paths.ORIGINALS}/{name}"


def free_name(path: str) -> str:
    """The file's path with `%` for `/`. Later copies have the date and a number after that."""
    name, number = first_name(path), 0
    while os.path.lexists(name):
        number += 1
        name = f"{first_name(path)}.{time.strftime('%Y-%m-%d')}.{number}"
    return name


def keep(path: str, data: bytes) -> None:
    """Keep this version of a file."""
    if read_bytes(first_name(path)) != data:
        files.write(free_name(path), data, 0o600)


def keep_first(path: str, data: bytes) -> None:
    """Keep a file as it was before our first change to it."""
    if not os.path.lexists(first_name(path)):
        keep(path, data)


def keep_entry(path: str) -> None:
    """Keep whatever is at `path`. A regular file is copied, so that its name is never missing."""
    if os.path.isfile(path) and not os.path.islink(path):
        shutil.copyfile(path, free_name(path), follow_symlinks=False)
    else:
        shutil.move(path, free_name(path))
