"""The probe's read of configuration files: ours, other people's, and what would stop a write."""

from __future__ import annotations

import os
import stat

from rocmfleet.host import paths
from rocmfleet.host.reading import link, names, read_shared, untrusted_part
from rocmfleet.host.wire import only_root_writes

GPU_PREFIXES = (
    *("HSA_", "ROCR_", "ROCM_", "HIP_", "MIOPEN_", "ROCBLAS_", "ROCFORGE_", "GPU_MAX_"),
    *("PYTORCH_", "TORCH_", "CUDA_VISIBLE_DEVICES"),
)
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


def folder_obstacle(folder: str) -> str:
    """Why root should not or cannot create files in a folder: `writable PATH`, `read-only PATH`."""
    untrusted = untrusted_part(folder)
    if untrusted:
        return "writable " + untrusted
    nearest = folder
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        return "not-a-folder " + nearest
    if not os.access(nearest, os.W_OK):  # To root, that is a read-only mount or `chattr +i`.
        return "read-only " + nearest
    usage = os.statvfs(nearest)
    return "full " + folder if usage.f_blocks and not usage.f_bfree else ""


def file_obstacle(path: str) -> str:
    """Why a file that exists cannot be replaced."""
    if os.path.islink(path):
        untrusted = untrusted_part(os.path.dirname(os.path.realpath(path)))
        if untrusted:
            return "writable " + untrusted
    if os.path.exists(path) and not os.path.isfile(path):
        return "not-a-file " + path
    return "read-only " + path if os.path.exists(path) and not os.access(path, os.W_OK) else ""


def audience(path: str) -> str:
    """`writable` if a user can change the file, `private` if some user cannot read it, or else empty."""
    if untrusted_part(path):
        return "writable"
    path = os.path.realpath(path)
    if os.path.exists(path) and not os.stat(path).st_mode & stat.S_IROTH:
        return "private"
    while path != "/":
        path = os.path.dirname(path)
        if os.path.exists(path) and not os.stat(path).st_mode & stat.S_IXOTH:
            return "private"
    return ""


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


def owned_files(candidates: list[str]) -> dict[str, str]:
    """Whatever stands under the names that we use. The state says which of it is ours."""
    facts = {}
    for path in candidates:
        if os.path.lexists(path):
            info = os.lstat(path)
            facts["file " + path] = (read_shared(path) or "") if stat.S_ISREG(info.st_mode) else ""
            facts["mode " + path] = f"{info.st_mode:o} {info.st_uid}"
            facts["obstacle " + path] = file_obstacle(path) if stat.S_ISREG(info.st_mode) else ""
    return facts


def foreign_files() -> dict[str, str]:
    """Every modprobe.d file, and the login scripts that concern the GPU."""
    facts, relevant = {}, []
    for path in modprobe_files():
        facts["modprobe " + path] = text = read_shared(path) or ""
        if "amdgpu" in text or "ttm" in text:
            relevant.append(path)
    for path in login_scripts():
        text = read_shared(path) or ""
        if path == paths.ENVIRONMENT or concerns_gpu(text):
            facts["variables " + path] = text
            relevant.append(path)
    first_names: dict[str, str] = {}
    # A file that has several names goes by the one that is not a link.
    for path in sorted(relevant, key=os.path.islink):
        first_name = first_names.setdefault(os.path.realpath(path), path)
        facts["alias " + path] = first_name if first_name != path else ""
        facts["audience " + path] = audience(path)
        facts["obstacle " + path] = file_obstacle(path)
    return facts


def read_all() -> dict[str, str]:
    units = [f"{paths.UNITS}/{name}" for name in names(paths.UNITS) if name.endswith(".service.d")]
    drop_ins = [f"{unit}/{paths.UNIT_DROP_IN}" for unit in units]
    facts = {**owned_files([*paths.OWNED, *paths.TRIAL_FILES, *drop_ins]), **foreign_files()}
    for folder in {*map(os.path.dirname, paths.OWNED), *WRITTEN_FOLDERS, *units, "/etc", "/opt"}:
        facts["obstacle " + folder] = folder_obstacle(folder)
    return {key: text for key, text in facts.items() if text or key.startswith(("file", "modprobe", "var"))}
