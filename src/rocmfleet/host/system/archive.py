"""Which archives may be unpacked as root, and unpacking them."""

from __future__ import annotations

import contextlib
import os
import posixpath
import tarfile
import tempfile
import zlib
from lzma import LZMAError
from typing import IO, Collection, Iterator

from rocmfleet.host.errors import HostError, RefusedError
from rocmfleet.host.system import downloads, files
from rocmfleet.host.wire import beat, fetch

MAX_UNPACKED = 64 << 30
MAX_MEMBERS = 500_000
KINDS = {tarfile.DIRTYPE: "folder", tarfile.SYMTYPE: "link"}


def refusal(problem: str) -> HostError:
    return RefusedError(f"The archive {problem}.", "Pack it again, and update its sha256.")


def stays_inside(name: str, target: str) -> bool:
    """`..` is allowed only at the start: after a link it would not mean what it seems to."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    ups = parts.count("..")
    return not target.startswith("/") and parts[:ups] == [".."] * ups and ups <= name.count("/")


def members(file: IO[bytes]) -> Iterator[tuple[str, tarfile.TarInfo, tarfile.TarFile]]:
    """Each member with its plain name, once it is known to land inside the target folder."""
    kinds: dict[str, str] = {}
    size = 0
    try:
        with tarfile.open(fileobj=file, mode="r:*") as tar:
            for member in tar:
                name = posixpath.normpath(member.name)
                if name == ".":
                    continue
                kinds[name] = checked_kind(name, member, kinds)
                size += member.size
                if size > MAX_UNPACKED or len(kinds) > MAX_MEMBERS:
                    raise refusal(f"holds over {MAX_UNPACKED >> 30} GiB or {MAX_MEMBERS} members")
                yield name, member, tar
    except (tarfile.TarError, EOFError, zlib.error, LZMAError):
        raise refusal("is not a whole tar file (plain, gzip, bzip2 or xz)") from None


def checked_kind(name: str, member: tarfile.TarInfo, kinds: dict[str, str]) -> str:
    """Whether a member is a `folder`, a `link` or a `file`. One that is not safe to unpack is refused."""
    if name.startswith("/") or ".." in member.name.split("/"):
        raise refusal(f"member {member.name} would land outside its folder")
    parent = posixpath.dirname(name)
    while parent:
        if kinds.setdefault(parent, "folder") != "folder":
            raise refusal(f"member {name} is written through {parent}, which is not a folder")
        parent = posixpath.dirname(parent)
    kind = KINDS.get(member.type, "file")
    if name in kinds and (kind, kinds[name]) != ("folder", "folder"):
        raise refusal(f"holds {name} twice")
    if member.issym() and not stays_inside(name, member.linkname):
        raise refusal(f"member {name} links outside its folder, to {member.linkname}")
    if member.islnk() and kinds.get(posixpath.normpath(member.linkname)) != "file":
        raise refusal(f"member {name} links outside its folder, to {member.linkname}")
    if not (member.isreg() or member.isdir() or member.issym() or member.islnk()):
        raise refusal(f"member {name} is a device or a pipe")
    return kind


def unpack(file: IO[bytes], folder: str) -> None:
    """Owners and special mode bits are not taken from the archive."""
    for name, member, tar in members(file):
        path = f"{folder}/{name}"
        os.makedirs(path if member.isdir() else os.path.dirname(path), exist_ok=True)
        if member.issym():
            os.symlink(member.linkname, path)
        elif member.islnk():
            os.link(f"{folder}/{posixpath.normpath(member.linkname)}", path)
        elif member.isreg():
            source = tar.extractfile(member)
            assert source
            with open(path, "xb") as target:
                while target.write(source.read(1 << 20)):
                    beat()
            os.chmod(path, 0o755 if member.mode & 0o100 else 0o644)
            os.utime(path, (member.mtime, member.mtime))


@contextlib.contextmanager
def received(sha256: str, folder: str, url: str = "") -> Iterator[IO[bytes]]:
    """The file with this checksum, from the control machine or from `url`, under no name."""
    with tempfile.TemporaryFile(dir=folder) as spool:
        if url:
            downloads.save(url, spool)
        else:
            try:
                fetch(sha256, spool)
            except EOFError:
                raise HostError("The upload was cut off.") from None
        spool.seek(0)
        actual = files.digest(spool)
        if actual != sha256:
            raise refusal(f"arrived with sha256 {actual}, not {sha256}")
        spool.seek(0)
        yield spool


def wrapper_among(top_names: Collection[str], markers: Collection[str]) -> str:
    """The one name that an archive wraps everything in, if it does. `markers` are never that wrapper."""
    return next(iter(top_names)) if len(top_names) == 1 and not set(top_names) & set(markers) else ""


def top_folder(folder: str, markers: Collection[str]) -> str:
    """Where the contents of an archive begin, in the folder that it was unpacked in."""
    wrapper = wrapper_among(os.listdir(folder), markers)
    inner = f"{folder}/{wrapper}"
    return inner if wrapper and files.is_folder(inner) else folder
