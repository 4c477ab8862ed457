"""Archives on the control machine: those that profiles name, and those that recipes built."""

import posixpath
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from rocmfleet.fleet.workspace import checkout
from rocmfleet.host.errors import HostError, RefusedError
from rocmfleet.host.system import files
from rocmfleet.host.system.archive import members, wrapper_among
from rocmfleet.host.system.libraries import LIBRARY_FOLDERS
from rocmfleet.plan.model.artifacts import Artifacts, Build, Listing
from rocmfleet.problems import Problem
from rocmfleet.profile.model import Archive
from rocmfleet.profile.recipe import Recipe

BUILDS = Path("artifacts/builds")
# Larger ones are hashed only when a host needs them, or by `check`.
HASHED_UP_FRONT = 32 << 20
BLOCK = 4096
reading = threading.Lock()


@cache
def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return files.digest(file)


def mismatch(archive: Archive) -> Problem | None:
    actual = checksum(archive.path)
    if actual == archive.sha256:
        return None
    message = f"Its sha256 is {actual}, and {archive.sha256} is asked for."
    return Problem(str(archive.path), message, "Get the right file, or correct `sha256`.")


def read_listing(archive: Archive) -> Listing:
    """Read a runtime's archive through, and refuse one that a host could not use."""
    if problem := mismatch(archive):
        raise RefusedError(f"{archive.path.name}: {problem.message}", problem.hint)
    with archive.path.open("rb") as file:
        sizes = {name: member.size for name, member, _ in members(file)}
    wrapper = wrapper_among({name.partition("/")[0] for name in sizes}, LIBRARY_FOLDERS)
    names = {posixpath.relpath(name, wrapper or ".") for name in sizes}
    folders = sorted(
        {posixpath.dirname(name) for name in names if ".so" in name}.intersection(LIBRARY_FOLDERS)
    )
    if not folders:
        raise RefusedError(
            f"{archive.path.name} has no shared library in lib/ or lib64/.", "Pack an install prefix."
        )
    return Listing(
        folders,
        is_sdk={"bin/hipcc", "include/hip/hip_runtime.h", "lib/libamdhip64.so"} <= names,
        space=sum(sizes.values()) + BLOCK * len(sizes) + archive.path.stat().st_size,
    )


@cache
def listing(archive: Archive) -> Listing | HostError:
    """Read an archive once for all hosts, whether that ends well or not."""
    try:
        return read_listing(archive)
    except HostError as error:
        return error


def built(root: Path, recipe: Recipe, platform: str) -> Archive | None:
    """The checksum is written last, in `sha256sum`'s format, so half a build is no build."""
    path = root / BUILDS / f"{recipe.build_name(platform)}.tar.gz"
    note = path.with_name(path.name + ".sha256")
    return Archive(path, note.read_text()[:64]) if note.is_file() and path.is_file() else None


class Store(Artifacts):
    """Answers the planner's questions about archives, and offers them to hosts by checksum."""

    def __init__(self, root: Path, recipes: Mapping[str, Recipe]) -> None:
        self.root, self.recipes = root, recipes
        self.offered: dict[str, Path] = {}

    def offer(self, *archives: Archive | None) -> None:
        self.offered |= {archive.sha256: archive.path for archive in archives if archive}

    def listing(self, sha256: str) -> Listing:
        import gevent  # `rocmfleet fixes` and `init` load this module, and have no use for it.

        # In a thread: reading gigabytes would stall the other hosts' connections until they time out.
        with reading:
            archive = Archive(self.offered[sha256], sha256)
            outcome: Listing | HostError = gevent.get_hub().threadpool.apply(listing, (archive,))
        if isinstance(outcome, HostError):
            raise outcome
        return outcome

    def build(self, recipe: str, platform: str) -> Build:
        archive = built(self.root, self.recipes[recipe], platform)
        self.offer(archive)
        return Build(archive.sha256 if archive else "", self.recipes[recipe].rocm)

    def has_commit(self, commit: str) -> bool:
        return checkout.contains(self.root, commit)
