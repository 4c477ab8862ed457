"""Bringing host state of format 1 to format 2, which records what is ours.

Format 1 took any file under one of our names for ours. What its generations asked for shows which of
them it really wrote.
"""

from __future__ import annotations

from rocmfleet.host import generations, paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rocmfleet.host.state import State

REPOSITORY_FILES = (paths.APT_KEY, paths.APT_SOURCES, paths.APT_PIN, paths.DNF_KEY, paths.DNF_REPO)
FILES_OF_PART = {
    "module_options": (paths.MODPROBE, paths.DRACUT),
    "kernel_args": (paths.GRUB,),
    "env": (paths.SHELL,),
    "prepend": (paths.SHELL,),
    "library_path": (paths.SHELL,),
    "runtime": (paths.LINKER, paths.LINKER_FIRST),
    "onnx": (paths.ONNX,),
}
FILES_OF_SOURCE = {"amd": REPOSITORY_FILES, "amdgpu-dkms": REPOSITORY_FILES, "patched": (paths.DKMS_FORCE,)}
SCRATCH_PATTERN = "/.rocmfleet-" + "[0-9a-f]" * 12


def files_of(desired: dict[str, Any]) -> list[str]:
    """The whole files that a generation may have written."""
    written = [path for part, names in FILES_OF_PART.items() if desired.get(part) for path in names]
    for part in ("rocm", "driver"):
        written += FILES_OF_SOURCE.get(desired.get(part, {}).get("source"), ())
    return written + [f"{paths.UNITS}/{unit}.d/{paths.UNIT_DROP_IN}" for unit in desired.get("services", ())]


def from_format_1(state: State) -> None:
    """Fill in the records that format 1 lacks. The content of each file is recorded as unknown."""
    on_disk = [
        generation["desired"]
        for number, generation in state["generations"].items()
        # A change that was cut off, or one that a trial is undoing, leaves files of other generations.
        if number == str(state["current"]) or state["unfinished"] or (state["trial"] and state["fallback"])
    ]
    written = [path for desired in on_disk for path in files_of(desired)]
    written += [target for target in state["unfinished"] if target in paths.OWNED]
    if state["granted"]:
        written.append(paths.UDEV)
    if state["trial"]:
        written += paths.TRIAL_FILES
        state["made"] += [paths.FALLBACK]
    state["files"] = dict.fromkeys(written)
    variables = {name for desired in on_disk for name in desired.get("env", ())}
    if any(desired.get("library_path") for desired in on_disk):
        variables.add("LD_LIBRARY_PATH")
    state["variables"] = "".join(f"{name}=\n" for name in sorted(variables))
    state["watched"] = sorted(
        {*state["watched"], *(path for one in on_disk for path in one.get("adopt", ()))}
    )
    state["drivers"] = generations.names_in_use(state, "driver")
    if state["unfinished"]:
        state["scratch"] = [parent + SCRATCH_PATTERN for parent in ("/boot", "/usr/src", paths.RUNTIMES)]
