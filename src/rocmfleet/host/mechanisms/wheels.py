"""Making a PyTorch wheel, which carries its own ROCm, use the patched runtime.

The wheel's library is set aside, and a link to a copy of the patched one takes its name. The copy is
inside the environment, so the link holds wherever its owner moves or copies that.

These folders belong to users. Every move is relative to a folder that was opened without following
their links, and no file is written to: it may be a hard link into a cache that others share.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from typing import Callable, Iterator, TypedDict, TypeVar

from rocmfleet.host import errors, paths
from rocmfleet.host.errors import HostError
from rocmfleet.host.reading import link
from rocmfleet.host.records import ErrorRecord, State
from rocmfleet.host.store import state as store
from rocmfleet.host.system.children import in_child
from rocmfleet.host.system.libraries import libraries
from rocmfleet.host.system.user_folders import kind_of, opened, same_content, subfolders

BUNDLES = ("torch/lib", "_rocm_sdk_core/lib")
# Beside the library folder and never in it: a stray copy there can win the library's name.
SET_ASIDE = ".rocmfleet-originals"
STAGED = ".rocmfleet~"
SECONDS = 30
# How far to look for an environment that has been moved, from the folder that it was in.
SEARCH_DEPTH, SEARCH_FOLDERS = 3, 5000


Answer = TypeVar("Answer")


class Survey(TypedDict):
    has_bundle: bool
    stale: list[str]
    trouble: ErrorRecord | None
    """It is that person's alone, so it is an answer and not an error."""


class Whereabouts(TypedDict):
    places: list[str]
    has_links: bool
    """False if it is where it was, but with no link of ours left."""
    trouble: ErrorRecord | None


def bundles(environment: str) -> list[str]:
    """The folders of an environment in which a wheel keeps its ROCm libraries."""
    folders = []
    # Links are left out: conda links python3.1 to python3.10 and later.
    for python in (name for name in subfolders(environment + "/lib") if name.startswith("python3.")):
        for bundle in BUNDLES:
            path = f"{environment}/lib/{python}/site-packages/{bundle}"
            with contextlib.suppress(FileNotFoundError, NotADirectoryError), opened(path):
                folders.append(path)
    return folders


def stem(name: str) -> str:
    return os.path.basename(name).partition(".so")[0]


def replacements() -> dict[str, str]:
    """The patched libraries by stem, each under its shortest versioned name."""
    ordered = sorted(libraries(paths.RUNTIME), key=lambda path: (path.endswith(".so"), len(path)))
    return {stem(path): path for path in reversed(ordered)}


def copy_name(library: str) -> str:
    return os.path.basename(library) + paths.WHEEL_COPY + os.path.basename(link(paths.RUNTIME))


class Bundle:
    """A wheel's library folder and the set-aside folder beside it, which may not exist."""

    def __init__(self, path: str, package: int, folder: int) -> None:
        self.path, self.package, self.folder = path, package, folder
        self.aside_path = f"{os.path.dirname(path)}/{SET_ASIDE}"

    def target_of(self, name: str) -> str:
        return os.readlink(name, dir_fd=self.folder) if kind_of(name, self.folder) == "link" else ""

    def our_links(self) -> list[str]:
        """The names under which a patched library stands in for the wheel's own.

        The first release made links straight to the runtime, which are as good. A copy of the
        environment that followed links has a patched library itself in place of our link.
        """
        prefixes = (f"../{SET_ASIDE}/", paths.RUNTIME + "/")
        names = sorted(os.listdir(self.folder))
        linked = [name for name in names if self.target_of(name).startswith(prefixes)]
        if kind_of(SET_ASIDE, self.package) == "folder":
            with opened(self.aside_path) as aside:
                for copy in filter(is_copy, os.listdir(aside)):
                    twins = (name for name in names if stem(name) == stem(copy) and name not in linked)
                    linked += [name for name in twins if same_content(name, self.folder, copy, aside)]
        return linked

    def is_current(self, name: str, library: str) -> bool:
        if self.target_of(name) == f"../{SET_ASIDE}/{copy_name(library)}":
            with contextlib.suppress(FileNotFoundError), opened(self.aside_path) as aside:
                copy, original = os.lstat(copy_name(library), dir_fd=aside), os.stat(library)
                return (copy.st_uid, copy.st_size) == (0, original.st_size)
        return self.target_of(name) == library

    def require_plain(self, names: list[str]) -> None:
        """Refuse a bundle in which something stands in the way of replacing or restoring these names."""
        if os.fstat(self.folder).st_uid != os.fstat(self.package).st_uid:
            raise HostError(f"{self.path} and its parent have different owners.", "Give them the same one.")
        odd = [f"{self.path}/{name}" for name in names if kind_of(name, self.folder) not in ("file", "link")]
        if kind_of(SET_ASIDE, self.package) == "folder":
            with opened(self.aside_path) as aside:
                odd += [f"{self.aside_path}/{name}" for name in names if kind_of(name, aside) == "folder"]
        elif kind_of(SET_ASIDE, self.package):
            odd.append(self.aside_path)
        if odd:
            raise HostError(f"{odd[0]} is in the way.", "Have its owner move it away.")

    def make_aside(self) -> None:
        if not kind_of(SET_ASIDE, self.package):
            os.mkdir(SET_ASIDE, 0o755, dir_fd=self.package)
        with opened(self.aside_path) as aside:
            owner = os.fstat(self.package)
            if os.fstat(aside).st_uid == 0 and not os.listdir(aside):
                os.fchown(aside, owner.st_uid, owner.st_gid)  # So that they can still delete it.
            if os.fstat(aside).st_uid != owner.st_uid:
                raise HostError(f"{self.aside_path} and its parent have different owners.", "Move it away.")

    def replace(self, name: str, library: str, aside: int) -> None:
        """The original is linked aside first and replaced in one rename, so the name is never missing."""
        is_ours = name in self.our_links()
        unlink(STAGED, aside)
        created = os.open(STAGED, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755, dir_fd=aside)
        with open(created, "wb") as copy, open(library, "rb") as source:
            shutil.copyfileobj(source, copy)
            copy.flush()
            os.fsync(created)
        os.rename(STAGED, copy_name(library), src_dir_fd=aside, dst_dir_fd=aside)
        if not is_ours:
            # A reinstall has brought a newer original. An older one that differs may be the only one.
            if kind_of(name, aside) == "file" and not same_content(name, self.folder, name, aside):
                os.rename(name, f"{name}.earlier-{os.urandom(4).hex()}", src_dir_fd=aside, dst_dir_fd=aside)
            unlink(name, aside)
            os.link(name, name, src_dir_fd=self.folder, dst_dir_fd=aside, follow_symlinks=False)
        os.symlink(f"../{SET_ASIDE}/{copy_name(library)}", STAGED, dir_fd=aside)
        os.rename(STAGED, name, src_dir_fd=aside, dst_dir_fd=self.folder)

    def converge(self, patched: dict[str, str]) -> None:
        """Link the libraries whose stems are in `patched`, and give every other its original back."""
        wanted = [name for name in os.listdir(self.folder) if stem(name) in patched]
        unwanted = [name for name in self.our_links() if name not in wanted]
        self.require_plain(wanted + unwanted)
        if wanted:
            self.make_aside()
        if kind_of(SET_ASIDE, self.package):
            with opened(self.aside_path) as aside:
                for name in wanted:
                    self.replace(name, patched[stem(name)], aside)
                for name in unwanted:
                    if kind_of(name, aside):
                        os.rename(name, name, src_dir_fd=aside, dst_dir_fd=self.folder)
                self.tidy(aside)
        for name in set(self.our_links()).intersection(unwanted):
            raise HostError(f"The original of {self.path}/{name} is gone.", "Reinstall PyTorch there.")

    def tidy(self, aside: int) -> None:
        """Delete our copies that no link leads to, and the originals that a reinstall has brought back."""
        in_use = {os.path.basename(self.target_of(name)) for name in self.our_links()}
        for name in os.listdir(aside):
            is_spare_copy = is_copy(name) and name not in in_use and kind_of(name, aside) == "file"
            if is_spare_copy or same_content(name, self.folder, name, aside):
                unlink(name, aside)
        if not os.listdir(aside):
            os.rmdir(SET_ASIDE, dir_fd=self.package)


def is_copy(name: str) -> bool:
    runtime = name.rpartition(paths.WHEEL_COPY)[2]
    return ".so" in name and len(runtime) == 16 and not runtime.strip("0123456789abcdef")


def unlink(name: str, folder: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def each_bundle(environment: str) -> Iterator[Bundle]:
    for path in bundles(environment):
        with opened(os.path.dirname(path)) as package, opened(path) as folder:
            yield Bundle(path, package, folder)


def contained(environment: str, work: Callable[[], Answer]) -> Answer:
    """Do the work apart from us, since a home folder's mount may hang. An error names the environment."""

    def with_path() -> Answer:
        try:
            return work()
        except OSError as error:
            where = os.path.basename(str(error.filename or ""))
            raise HostError(
                f"{environment}: {where}: {error.strerror}.", "Have its owner fix that."
            ) from None

    return in_child(with_path, environment, SECONDS)


def survey(environment: str) -> Survey:
    """Which libraries of an environment are not linked as they should be."""

    def look() -> Survey:
        patched, has_bundle, stale = replacements(), False, []
        for bundle in each_bundle(environment):
            wanted = [name for name in sorted(os.listdir(bundle.folder)) if stem(name) in patched]
            bundle.require_plain(wanted + bundle.our_links())
            has_bundle = True
            stale += [name for name in wanted if not bundle.is_current(name, patched[stem(name)])]
            stale += [name for name in bundle.our_links() if name not in wanted]
        return {"has_bundle": has_bundle, "stale": stale, "trouble": None}

    try:
        return contained(environment, look)
    except HostError as error:
        return {"has_bundle": False, "stale": [], "trouble": errors.as_record(error)}


def has_our_links(environment: str) -> bool:
    try:
        return any(bundle.our_links() for bundle in each_bundle(environment))
    except (OSError, HostError):
        return False


def search_near(environment: str) -> list[str]:
    """The environments with links of ours that are close to where this one was."""
    start = os.path.dirname(environment)
    while not os.path.isdir(start):
        start = os.path.dirname(start)
    places, queue = [], [(start.rstrip("/"), 0)]
    for folder, depth in queue:
        try:
            inside = subfolders(folder)
        except (OSError, HostError):
            continue
        if "lib" in inside and has_our_links(folder):
            places.append(folder)
        elif depth < SEARCH_DEPTH and len(queue) < SEARCH_FOLDERS:
            queue += [(f"{folder}/{name}", depth + 1) for name in inside]
    return places


def locate(environment: str) -> Whereabouts:
    """Where an environment that we changed is now: where it was, or else near there."""

    def look() -> Whereabouts:
        with contextlib.suppress(HostError):
            if bundles(environment):
                return {"places": [environment], "has_links": has_our_links(environment), "trouble": None}
        return {"places": search_near(environment), "has_links": True, "trouble": None}

    try:
        return contained(environment, look)
    except HostError as error:
        return {"places": [], "has_links": True, "trouble": errors.as_record(error)}


def converge(environment: str, *, patched: bool) -> None:
    def work() -> None:
        for bundle in each_bundle(environment):
            bundle.converge(replacements() if patched else {})

    contained(environment, work)


def restore(state: State, environment: str, places: list[str]) -> None:
    """Give an environment its own libraries back, wherever it is now.

    It is forgotten even if that fails: it keeps working with its copy, and one person's folder must
    not leave the host with work pending for ever.
    """
    try:
        for place in places:
            converge(place, patched=False)
    finally:
        store.forget(state["wheels"], environment)


def redirect(state: State, environment: str, patched: bool) -> None:
    """Make an environment use the active runtime, or its own libraries."""
    if patched:
        store.record(state, state["wheels"], environment)
        converge(environment, patched=True)
    else:
        restore(state, environment, [environment])
