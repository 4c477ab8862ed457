"""Changing files so that a crash leaves each one wholly old or wholly new."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import stat
import time
from typing import IO, Callable, Iterator

from rocmfleet.host.errors import RefusedError
from rocmfleet.host.reading import ACL, untrusted_part
from rocmfleet.host.wire import beat, progress


def require_trusted(folder: str) -> None:
    """Refuse a folder that someone other than root could put files in, or move."""
    path = untrusted_part(folder)
    if path:
        raise RefusedError(
            f"{path} can be written by a user other than root.",
            f"Run `chown root: {path}; chmod go-w {path}` on the host.",
        )


def sibling(path: str) -> str:
    """A name beside `path` that no reader of a drop-in folder picks up."""
    folder, name = os.path.split(path)
    return f"{folder}/.{name}.rocmfleet~"


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_folder(path: str) -> bool:
    """Whether `path` is a folder itself, and not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def discard(path: str) -> None:
    if os.path.lexists(path):
        os.unlink(path)


def discard_tree(path: str) -> None:
    if is_folder(path):
        shutil.rmtree(path)
    else:
        discard(path)


def commit(staged: str, path: str) -> None:
    os.rename(staged, path)
    sync(os.path.dirname(path))


def write(path: str, data: bytes, mode: int = 0o644, *, keep_attributes: bool = False) -> None:
    """Replace a file in one rename. Until then the data is readable by root alone, or as the file will be."""
    require_trusted(os.path.dirname(path))
    staged = sibling(path)
    discard(staged)
    try:
        with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if keep_attributes and os.path.exists(path):
                copy_attributes(path, staged)
            else:
                os.chmod(staged, mode)
            os.fsync(file.fileno())
        commit(staged, path)
    except OSError as error:
        discard(staged)
        raise OSError(error.errno, error.strerror, path) from None


def copy(source: str, path: str) -> None:
    """Replace a file in one rename with a copy that root alone can read."""
    staged = sibling(path)
    discard(staged)
    try:
        with open(source, "rb") as original, open(
            os.open(staged, os.O_WRONLY | os.O_CREAT, 0o600), "wb"
        ) as file:
            shutil.copyfileobj(original, file)
        sync(staged)
        commit(staged, path)
    finally:
        discard(staged)


def link_or_copy(source: str, path: str) -> None:
    """Replace a file with a hard link, or where the file system has none or is another, with a copy."""
    discard(sibling(path))
    try:
        os.link(source, sibling(path))
    except OSError:
        copy(source, path)
    else:
        commit(sibling(path), path)
        discard(sibling(path))  # Renaming one link of a file to another leaves both.


def copy_attributes(source: str, target: str) -> None:
    """Owner, mode, and the extended attributes that hold ACLs and SELinux labels."""
    info = os.stat(source)
    os.chown(target, info.st_uid, info.st_gid)
    if ACL in os.listxattr(target):  # The folder's default one, which the mode would bring into force.
        os.removexattr(target, ACL)
    for name in os.listxattr(source):
        os.setxattr(target, name, os.getxattr(source, name))
    os.chmod(target, stat.S_IMODE(info.st_mode))


def point(path: str, target: str) -> None:
    require_trusted(os.path.dirname(path))
    discard(sibling(path))
    os.symlink(target, sibling(path))
    commit(sibling(path), path)


def digest(file: IO[bytes]) -> str:
    checksum = hashlib.sha256()
    for chunk in iter(lambda: file.read(1 << 20), b""):
        checksum.update(chunk)
        beat()
    return checksum.hexdigest()


def free_bytes(path: str) -> int:
    """The room on the file system that holds `path`, or would hold it."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    info = os.statvfs(path)
    return info.f_bavail * info.f_frsize


def require_space(path: str, needed: int) -> None:
    free = free_bytes(path)
    if free < needed:
        raise RefusedError(
            f"{path} has {free >> 20} MiB free and needs {(needed >> 20) + 1} MiB.",
            "Free some space there, then run again.",
        )


def scratch_name(parent: str) -> str:
    return f"{parent}/.rocmfleet-{os.urandom(6).hex()}"


@contextlib.contextmanager
def scratch(folder: str = "") -> Iterator[str]:
    """A private folder, by default in /run, which is in memory, so that read-only commands may use it."""
    folder = folder or scratch_name("/run")
    os.mkdir(folder, 0o700)
    try:
        yield folder
    finally:
        discard_tree(folder)


def await_lock(take: Callable[[IO[str], int], None], file: IO[str], seconds: float, holder: str) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError, PermissionError):
            take(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        progress("waiting for " + holder)
        time.sleep(0.2)
    return False
