"""Reading a host's files as root, without trusting the people who can write some of them."""

from __future__ import annotations

import os
import stat

NOBODY = 65534
ACL = "system.posix_acl_access"
# As in the kernel's own path lookup.
MAX_LINK_HOPS = 40
MAX_USER_FILE_BYTES = 1 << 20


def read_bytes(path: str, limit: int = -1) -> bytes | None:
    """The content of a regular file, or None if there is none. A FIFO or a device is never waited for.

    Any other error is raised, because a failed read must not pass for an absent file.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return None
        with open(descriptor, "rb", buffering=0, closefd=False) as file:
            return file.read(limit)
    finally:
        os.close(descriptor)


def read(path: str, limit: int = -1) -> str | None:
    """`read_bytes` as text. A byte that is not UTF-8 becomes U+FFFD."""
    data = read_bytes(path, limit)
    return None if data is None else data.decode(errors="replace")


def peek(path: str) -> str:
    """A file of /sys or /proc, which may refuse to be read or vanish while it is."""
    try:
        return (read(path) or "").strip()
    except OSError:
        return ""


def names(folder: str) -> list[str]:
    """The sorted entries of a folder; none if it does not exist."""
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def link(path: str) -> str:
    """Where a symbolic link points; empty for anything else."""
    return os.readlink(path) if os.path.islink(path) else ""


def signature(path: str) -> str:
    """Changes whenever the file's content may have."""
    info = os.lstat(path)
    return f"{info.st_ino}:{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}"


def only_root_writes(path: str) -> bool:
    """Whether root owns a file or folder, and neither its mode nor an ACL lets anyone else write to it."""
    info = os.stat(path)
    if info.st_uid or info.st_mode & 0o002:
        return False
    if not info.st_mode & 0o020:
        return True
    # With an ACL, the group's bits are the mask of what it grants to others.
    return not info.st_gid and ACL not in os.listxattr(path)


def untrusted_part(path: str) -> str:
    """The first folder or file on the way to `path` that someone other than root can change.

    Links are resolved one at a time, so the folder that holds each of them counts too. The answer is
    empty if root alone decides what is at `path`, which includes that nothing is.
    """
    reached, remaining, hops = "", path.split("/"), 0
    while remaining and hops < MAX_LINK_HOPS:
        name = remaining.pop(0)
        if name in ("", "."):
            continue
        if name == "..":
            reached = reached.rpartition("/")[0]
            continue
        step = f"{reached}/{name}"
        target = link(step)
        if target:
            remaining, hops = target.split("/") + remaining, hops + 1
            if target.startswith("/"):
                reached = ""
        elif not os.path.exists(step):
            return ""
        elif not only_root_writes(step):
            return step
        else:
            reached = step
    return ""


def read_shared(path: str) -> str | None:
    """Read a file that a user may have a hand in.

    If one has, it is opened with the rights of `nobody`, so that a link or a hard link to a secret
    yields nothing, and only its start is read. Whatever goes wrong with it is that user's trouble.
    """
    if not untrusted_part(path):
        return read(path) if os.path.isfile(path) else None
    groups, group = os.getgroups(), os.getegid()
    os.setgroups([])
    os.setegid(NOBODY)
    os.seteuid(NOBODY)
    try:
        return read(path, MAX_USER_FILE_BYTES)
    except OSError:
        return None
    finally:
        os.seteuid(0)
        os.setegid(group)
        os.setgroups(groups)


def which(tool: str) -> str:
    """The path of a program on the search path, passing over any that a user could replace."""
    for folder in os.environ["PATH"].split(":"):
        path = f"{folder}/{tool}"
        if os.access(path, os.X_OK) and not untrusted_part(path):
            return path
    return ""
