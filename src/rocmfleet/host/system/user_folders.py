"""Working as root inside folders that belong to users, without following their links."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import Iterator

from rocmfleet.host.errors import HostError
from rocmfleet.host.reading import untrusted_part
from rocmfleet.host.system import files

KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


def kind_of(name: str, folder: int) -> str:
    """`file`, `folder`, `link` or `special`; empty if the open folder has no such entry."""
    try:
        return KINDS.get(stat.S_IFMT(os.lstat(name, dir_fd=folder).st_mode), "special")
    except FileNotFoundError:
        return ""


def descend(path: str, hops: int = 0) -> int:
    """Open a folder one name at a time. A link is resolved only if root alone could have placed it."""
    descriptor, reached = os.open("/", os.O_RDONLY | os.O_DIRECTORY), ""
    parts = [part for part in path.split("/") if part]
    try:
        for index, part in enumerate(parts):
            if kind_of(part, descriptor) == "link":
                if untrusted_part(reached) or hops > 8:
                    raise HostError(
                        f"{reached}/{part} is a link that a user controls.",
                        "Name the environment by its real path.",
                    )
                target = os.path.join(reached or "/", os.readlink(part, dir_fd=descriptor))
                return descend("/".join([target, *parts[index + 1 :]]), hops + 1)
            inner = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(descriptor)
            descriptor, reached = inner, f"{reached}/{part}"
        return os.dup(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def opened(path: str) -> Iterator[int]:
    """A folder, reached through no link that a user could have placed."""
    descriptor = descend(path)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def subfolders(path: str) -> list[str]:
    """The folders, not links, in a folder; none if it does not exist."""
    try:
        with opened(path) as folder, os.scandir(folder) as listing:
            return sorted(entry.name for entry in listing if entry.is_dir(follow_symlinks=False))
    except (FileNotFoundError, NotADirectoryError):
        return []


def same_content(one: str, its_folder: int, other: str, other_folder: int) -> bool:
    """Whether two entries of open folders are regular files with the same bytes."""
    if (kind_of(one, its_folder), kind_of(other, other_folder)) != ("file", "file"):
        return False
    if os.lstat(one, dir_fd=its_folder).st_size != os.lstat(other, dir_fd=other_folder).st_size:
        return False
    digests = set()
    for name, folder in ((one, its_folder), (other, other_folder)):
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
            digests.add(files.digest(file))
    return len(digests) == 1
