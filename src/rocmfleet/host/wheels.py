"""Making a PyTorch wheel, which carries its own ROCm, use the patched runtime.

Its library is set aside and a link takes the name. These folders belong to users, so every move
is relative to a folder that was opened without following their links, and no file is written to:
it may be a hard link into a package cache that other environments share.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import stat

from rocmfleet.host import files, paths
from rocmfleet.host import state as store
from rocmfleet.host.runtime import libraries
from rocmfleet.host.wire import HostError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

    from rocmfleet.host.state import State

BUNDLES = ("torch/lib", "_rocm_sdk_core/lib")
# Beside the library folder and never in it: a stray copy there can win the library's name.
SET_ASIDE = ".rocmfleet-originals"
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@contextlib.contextmanager
def opened(path: str) -> Iterator[int]:
    """A folder, reached through no link that a user could have placed."""
    descriptor = os.open("/", FOLDER)
    try:
        so_far = "/"
        for part in path.strip("/").split("/"):
            flags = FOLDER
            if stat.S_ISLNK(os.lstat(part, dir_fd=descriptor).st_mode):
                try:
                    files.require_trusted(so_far)
                    files.require_trusted(os.path.join(so_far, part))
                except HostError:
                    raise HostError(
                        f"{os.path.join(so_far, part)} is a link that a user controls.",
                        "Name the environment by its real path.",
                        "refused",
                    ) from None
                flags &= ~os.O_NOFOLLOW
            inner = os.open(part, flags, dir_fd=descriptor)
            os.close(descriptor)
            descriptor, so_far = inner, os.path.join(so_far, part)
        yield descriptor
    finally:
        os.close(descriptor)


def bundles(environment: str) -> list[str]:
    pattern = glob.escape(environment) + "/lib/python3.*/site-packages/"
    found = (path for bundle in BUNDLES for path in glob.glob(pattern + bundle))
    # conda links python3.1 to python3.10 and later.
    return sorted(path for path in found if not os.path.islink(path.rsplit("/", 3)[0]))


def stem(name: str) -> str:
    return os.path.basename(name).partition(".so")[0]


def target_of(name: str, folder: int) -> str:
    is_link = stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode)
    return os.readlink(name, dir_fd=folder) if is_link else ""


def replacements() -> dict[str, str]:
    """The patched libraries by stem, each under its shortest versioned name."""
    ordered = sorted(libraries(paths.RUNTIME), key=lambda path: (path.endswith(".so"), len(path)))
    return {stem(path): path for path in reversed(ordered)}


def describe(environment: str) -> str:
    """Which of the bundled libraries are ours, which should be, and which no longer should."""
    patched = replacements()
    found: dict[str, list[str]] = {"bundles": bundles(environment), "linked": [], "stale": []}
    for bundle in found["bundles"]:
        with opened(bundle) as folder:
            for name in sorted(os.listdir(folder)):
                target = target_of(name, folder)
                if target == patched.get(stem(name)):
                    found["linked"].append(name)
                elif stem(name) in patched or target.startswith(paths.RUNTIME + "/"):
                    found["stale"].append(name)
    return json.dumps(found)


def relink(folder: int, aside: int, patched: dict[str, str]) -> None:
    kept = os.listdir(aside)
    for name in os.listdir(folder):
        ours = target_of(name, folder).startswith(paths.RUNTIME + "/")
        if stem(name) in patched:
            # Linked aside first and replaced in one rename, so that the name is never missing.
            for leftover in {"new", *([] if ours else [name])}.intersection(kept):
                os.unlink(leftover, dir_fd=aside)
                kept.remove(leftover)
            if not ours:
                os.link(name, name, src_dir_fd=folder, dst_dir_fd=aside, follow_symlinks=False)
            os.symlink(patched[stem(name)], "new", dir_fd=aside)
            os.rename("new", name, src_dir_fd=aside, dst_dir_fd=folder)
        elif ours and name in kept:
            os.rename(name, name, src_dir_fd=aside, dst_dir_fd=folder)
    if not patched:
        for name in os.listdir(aside):  # A reinstall has brought newer originals.
            os.unlink(name, dir_fd=aside)


def redirect(state: State, environment: str, patched: bool) -> None:
    if patched:
        store.record(state, "wheels", environment)
    for bundle in bundles(environment):
        with opened(os.path.dirname(bundle)) as package, opened(bundle) as folder:
            with contextlib.suppress(FileExistsError):
                os.mkdir(SET_ASIDE, 0o755, dir_fd=package)
            aside = os.open(SET_ASIDE, FOLDER, dir_fd=package)
            try:
                if os.fstat(aside).st_uid == 0 and not os.listdir(aside):
                    owner = os.fstat(package)  # So that they can still uninstall or delete it.
                    os.fchown(aside, owner.st_uid, owner.st_gid)
                if os.fstat(aside).st_uid != os.fstat(package).st_uid or (
                    os.fstat(folder).st_uid != os.fstat(package).st_uid
                ):
                    raise HostError(f"{bundle} and its parent have different owners.", "", "refused")
                relink(folder, aside, replacements() if patched else {})
            finally:
                os.close(aside)
            if not patched:
                os.rmdir(SET_ASIDE, dir_fd=package)
    if not patched:
        store.forget(state, "wheels", environment)
