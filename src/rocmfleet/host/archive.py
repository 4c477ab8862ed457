"""Which archives may be unpacked as root, and unpacking them."""

from __future__ import annotations

import contextlib
import os
import posixpath
import shutil
import tarfile
import tempfile
import zlib
from lzma import LZMAError

from rocmfleet.host import files
from rocmfleet.host.wire import HostError, beat, fetch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO, Iterator

MAX_UNPACKED = 64 << 30
MAX_MEMBERS = 500_000


def refusal(problem: str) -> HostError:
    return HostError(f"The archive {problem}.", "Pack it again, and update its sha256.", "refused")


def stays_inside(name: str, target: str) -> bool:
    """`..` is allowed only at the start: after a link it would not mean what it seems to."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    ups = parts.count("..")
    return not target.startswith("/") and parts[:ups] == [".."] * ups and ups <= name.count("/")


def members(file: BinaryIO) -> Iterator[tuple[str, tarfile.TarInfo, tarfile.TarFile]]:
    """Each member with its plain name, once it is known to land inside the target folder."""
    kinds: dict[str, str] = {}
    size = 0
    try:
        with tarfile.open(fileobj=file, mode="r:*") as tar:
            for member in tar:
                name = posixpath.normpath(member.name)
                if name == ".":
                    continue
                kinds[name] = judge(name, member, kinds)
                size += member.size
                if size > MAX_UNPACKED or len(kinds) > MAX_MEMBERS:
                    raise refusal(f"holds over {MAX_UNPACKED >> 30} GiB or {MAX_MEMBERS} members")
                yield name, member, tar
    except (tarfile.TarError, EOFError, zlib.error, LZMAError):
        raise refusal("is not a whole tar file (plain, gzip, bzip2 or xz)") from None


def judge(name: str, member: tarfile.TarInfo, kinds: dict[str, str]) -> str:
    if name.startswith("/") or ".." in member.name.split("/"):
        raise refusal(f"member {member.name} would land outside its folder")
    parent = posixpath.dirname(name)
    while parent:
        if kinds.setdefault(parent, "folder") != "folder":
            raise refusal(f"member {name} is written through {parent}, which is not a folder")
        parent = posixpath.dirname(parent)
    kind = "folder" if member.isdir() else "link" if member.issym() else "file"
    if name in kinds and (kind, kinds[name]) != ("folder", "folder"):
        raise refusal(f"holds {name} twice")
    if member.issym() and not stays_inside(name, member.linkname):
        raise refusal(f"member {name} links outside its folder, to {member.linkname}")
    if member.islnk() and kinds.get(posixpath.normpath(member.linkname)) != "file":
        raise refusal(f"member {name} links outside its folder, to {member.linkname}")
    if not (member.isreg() or member.isdir() or member.issym() or member.islnk()):
        raise refusal(f"member {name} is a device or a pipe")
    return kind


def unpack(file: BinaryIO, folder: str) -> None:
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
def received(sha256: str, folder: str, url: str = "") -> Iterator[BinaryIO]:
    """The file with this checksum, from the control machine or from `url`, under no name."""
    with tempfile.TemporaryFile(dir=folder) as spool:
        if url:
            from urllib.request import urlopen

            with urlopen(url, timeout=30) as response:
                shutil.copyfileobj(response, spool)
        else:
            fetch(sha256, spool)
        spool.seek(0)
        found = files.digest(spool)
        if found != sha256:
            raise refusal(f"arrived with sha256 {found}, not {sha256}")
        spool.seek(0)
        yield spool


def top_folder(folder: str, markers: tuple[str, ...] = ()) -> str:
    """Archives often wrap everything in one folder; `markers` are never that wrapper."""
    entries = os.listdir(folder)
    inner = f"{folder}/{entries[0]}" if len(entries) == 1 and entries[0] not in markers else folder
    return inner if os.path.isdir(inner) and not os.path.islink(inner) else folder
