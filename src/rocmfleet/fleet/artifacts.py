"""Archives on the control machine: those that profiles name, and those that recipes built."""

import json
import posixpath
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from rocmfleet.host import files
from rocmfleet.host.wire import HostError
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
    found = checksum(archive.path)
    message = f"Its sha256 is {found}, and {archive.sha256} is asked for."
    return (
        None
        if found == archive.sha256
        else Problem(str(archive.path), message, "Get the right file, or correct `sha256`.")
    )


def describe(archive: Archive) -> dict[str, object]:
    from rocmfleet.host.archive import members

    if problem := mismatch(archive):
        raise HostError(f"{archive.path.name}: {problem.message}", problem.hint, "refused")
    with archive.path.open("rb") as file:
        sizes = {name: member.size for name, member, _ in members(file)}
    tops = {name.partition("/")[0] for name in sizes}
    wrapper = tops.pop() if len(tops) == 1 and not tops & {"lib", "lib64"} else "."
    names = {posixpath.relpath(name, wrapper) for name in sizes}
    folders = sorted({posixpath.dirname(name) for name in names if ".so" in name} & {"lib", "lib64"})
    if not folders:
        raise HostError(
            f"{archive.path.name} has no shared library in lib/ or lib64/.",
            "Pack an install prefix.",
            "refused",
        )
    return {
        "folders": folders,
        "is_sdk": {"bin/hipcc", "include/hip/hip_runtime.h", "lib/libamdhip64.so"} <= names,
        "space": sum(sizes.values()) + BLOCK * len(sizes) + archive.path.stat().st_size,
    }


@cache
def listing(archive: Archive) -> str | HostError:
    """Read once for all hosts, whether that ends well or not."""
    try:
        return json.dumps(describe(archive))
    except HostError as error:
        return error


def listing_aside(archive: Archive) -> str | HostError:
    """In a thread: reading gigabytes would stall the other hosts' connections until they time out."""
    import gevent

    with reading:
        found: str | HostError = gevent.get_hub().threadpool.apply(listing, (archive,))
    return found


def built(root: Path, recipe: Recipe, platform: str) -> Archive | None:
    """The checksum is written last, in `sha256sum`'s format, so half a build is no build."""
    path = root / BUILDS / f"{recipe.build_name(platform)}.tar.gz"
    note = path.with_name(path.name + ".sha256")
    return Archive(path, note.read_text()[:64]) if note.is_file() and path.is_file() else None


class Store:
    """Answers the planner's questions about archives, and offers them to hosts by checksum."""

    def __init__(self, root: Path, recipes: Mapping[str, Recipe]) -> None:
        self.root, self.recipes = root, recipes
        self.offered: dict[str, Path] = {}

    def offer(self, *archives: Archive | None) -> None:
        self.offered |= {archive.sha256: archive.path for archive in archives if archive}

    def answer(self, question: str) -> str | None:
        """None for a question that only the host can answer."""
        match question.split(" ", 2):
            case ["archive", sha256]:
                found = listing_aside(Archive(self.offered[sha256], sha256))
                if isinstance(found, HostError):
                    raise HostError(found.message, found.hint, found.state)
                return found
            case ["build", name, platform]:
                archive = built(self.root, self.recipes[name], platform)
                self.offer(archive)
                return json.dumps(
                    {"sha256": archive.sha256 if archive else "", "rocm": self.recipes[name].rocm}
                )
        return None
