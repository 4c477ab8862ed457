"""The probe's read of configuration files: ours, other people's, and what would stop a write."""

from __future__ import annotations

import os
import stat

from rocmfleet.host import paths
from rocmfleet.host.reading import link, names, only_root_writes, read_shared, untrusted_part

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.probe.records import Audience, ForeignFile, NamedFile, Obstacle

GPU_PREFIXES = (
    *("HSA_", "ROCR_", "ROCM_", "HIP_", "MIOPEN_", "ROCBLAS_", "ROCFORGE_", "GPU_MAX_"),
    *("PYTORCH_", "TORCH_", "CUDA_VISIBLE_DEVICES"),
)
OUR_PREFIX = "zz-rocmfleet"
OUR_MODE = stat.S_IFREG | 0o644
# Where a change may create files, besides the folders of `paths.OWNED`.
WRITTEN_FOLDERS = (paths.STATE_DIR, paths.RUNTIMES, paths.UNITS, "/boot", "/usr/src")


def concerns_gpu(text: str) -> bool:
    return "/opt/rocm" in text or any(prefix in text for prefix in GPU_PREFIXES)


def login_scripts() -> list[str]:
    """The system-wide files that give a login its environment, in the order in which they are read."""
    scripts = [name for name in names("/etc/profile.d") if name.endswith(".sh") and name[0] != "."]
    return [
        paths.ENVIRONMENT,
        "/etc/profile",
        paths.BASHRC,
        *(f"/etc/profile.d/{name}" for name in scripts if f"/etc/profile.d/{name}" != paths.SHELL),
    ]


def modprobe_files() -> list[str]:
    folders = paths.MODPROBE_DIRS[:-1] if os.path.islink("/lib") else paths.MODPROBE_DIRS
    return [
        f"{folder}/{name}"
        for folder in folders
        for name in names(folder)
        if name.endswith(".conf") and name[0] != "." and f"{folder}/{name}" != paths.MODPROBE
    ]


def folder_obstacle(folder: str) -> Obstacle | None:
    """Why root should not or cannot create files in a folder."""
    untrusted = untrusted_part(folder)
    if untrusted:
        return {"kind": "writable", "path": untrusted}
    nearest = folder
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        return {"kind": "not-a-folder", "path": nearest}
    if not os.access(nearest, os.W_OK):  # To root, that is a read-only mount or `chattr +i`.
        return {"kind": "read-only", "path": nearest}
    usage = os.statvfs(nearest)
    return {"kind": "full", "path": folder} if usage.f_blocks and not usage.f_bfree else None


def file_obstacle(path: str) -> Obstacle | None:
    """Why a file that exists cannot be replaced."""
    if os.path.islink(path):
        untrusted = untrusted_part(os.path.dirname(os.path.realpath(path)))
        if untrusted:
            return {"kind": "writable", "path": untrusted}
    if os.path.exists(path) and not os.path.isfile(path):
        return {"kind": "not-a-file", "path": path}
    if os.path.exists(path) and not os.access(path, os.W_OK):
        return {"kind": "read-only", "path": path}
    return None


def audience(path: str) -> Audience:
    """Whether a user can change a file, or some user cannot read it."""
    if untrusted_part(path):
        return "writable"
    path = os.path.realpath(path)
    if os.path.exists(path) and not os.stat(path).st_mode & stat.S_IROTH:
        return "private"
    while path != "/":
        path = os.path.dirname(path)
        if os.path.exists(path) and not os.stat(path).st_mode & stat.S_IXOTH:
            return "private"
    return "everyone"


def search_folder(folder: str) -> str:
    """A path by which a user could put code into this folder of a search path; empty if there is none."""
    untrusted = untrusted_part(folder)
    if untrusted:
        return untrusted
    for name in names(folder):
        path = f"{folder}/{name}"
        if link(path):
            untrusted = untrusted_part(path)
        elif not only_root_writes(path):
            untrusted = path
        if untrusted:
            break
    return untrusted


def service_folders() -> list[str]:
    return [f"{paths.UNITS}/{name}" for name in names(paths.UNITS) if name.endswith(".service.d")]


def our_folders() -> set[str]:
    """The folders that hold files of ours, or may come to."""
    return {*map(os.path.dirname, paths.OWNED), *service_folders()}


def is_probed(path: str) -> bool:
    """Whether the probe would have reported a file at this path."""
    folder, name = os.path.split(path)
    is_in_our_folder = folder in map(os.path.dirname, paths.OWNED) or os.path.dirname(folder) == paths.UNITS
    return path in paths.OWNED or (is_in_our_folder and name.startswith(OUR_PREFIX))


def named_files() -> dict[str, NamedFile]:
    """Whatever stands under the names that we use. A mechanism's own `zz-rocmfleet*` needs no listing."""
    candidates = {*paths.OWNED, *paths.TRIAL_FILES}
    for folder in our_folders():
        candidates.update(f"{folder}/{name}" for name in names(folder) if name.startswith(OUR_PREFIX))
    facts: dict[str, NamedFile] = {}
    for path in sorted(filter(os.path.lexists, candidates)):
        info = os.lstat(path)
        is_regular = stat.S_ISREG(info.st_mode)
        facts[path] = {
            "text": (read_shared(path) or "") if is_regular else "",
            "is_regular": is_regular,
            "has_our_mode": info.st_mode == OUR_MODE and not info.st_uid,
        }
    return facts


def foreign_files() -> tuple[dict[str, ForeignFile], dict[str, ForeignFile]]:
    """Every modprobe.d file, and the login scripts that concern the GPU."""
    options = {path: read_shared(path) or "" for path in modprobe_files()}
    scripts = {path: read_shared(path) or "" for path in login_scripts()}
    scripts = {
        path: text for path, text in scripts.items() if path == paths.ENVIRONMENT or concerns_gpu(text)
    }
    facts: dict[str, ForeignFile] = {}
    first_names: dict[str, str] = {}
    # A file that has several names goes by the one that is not a link.
    for path, text in sorted({**options, **scripts}.items(), key=lambda pair: os.path.islink(pair[0])):
        first_name = first_names.setdefault(os.path.realpath(path), path)
        facts[path] = {"text": text, "first_name": first_name, "audience": audience(path)}
    return {path: facts[path] for path in options}, {path: facts[path] for path in scripts}


def obstacles(named: dict[str, NamedFile], foreign: dict[str, ForeignFile]) -> dict[str, Obstacle]:
    """What would stop a write to one of these files, or in a folder that we write in."""
    replaceable = [*foreign, *(path for path in named if named[path]["is_regular"])]
    checked = {path: file_obstacle(path) for path in replaceable}
    for folder in {*our_folders(), *WRITTEN_FOLDERS, "/etc", "/opt"}:
        checked[folder] = folder_obstacle(folder)
    return {path: obstacle for path, obstacle in checked.items() if obstacle}
