"""Bringing stored state to today's shape. Each step works on the JSON as an earlier release wrote it."""

from __future__ import annotations

from typing import Any

from rocmfleet.host import paths
from rocmfleet.host.records import Command, RejectionCause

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
# The functions that an open trial may have stored as its undo steps, and what they are called now.
UNDO_FUNCTIONS = {
    "edits.write": "system.owned_files.write",
    "edits.block": "mechanisms.environment.write_block",
    "edits.retire": "mechanisms.adoption.retire",
    "runtime.switch": "mechanisms.runtime.switch",
    "wheels.redirect": "mechanisms.wheels.redirect",
    "driver.choose": "mechanisms.driver.choose",
    "packages.remove": "mechanisms.packages.remove",
}
CAUSE_OF_OPENING = {"it failed in a roll-out": RejectionCause.ROLLOUT, "its trial boot": RejectionCause.TRIAL}


def files_of(desired: dict[str, Any]) -> list[str]:
    """The whole files that a generation may have written."""
    written = [path for part, names in FILES_OF_PART.items() if desired.get(part) for path in names]
    for part in ("rocm", "driver"):
        written += FILES_OF_SOURCE.get(desired.get(part, {}).get("source"), ())
    return written + [f"{paths.UNITS}/{unit}.d/{paths.UNIT_DROP_IN}" for unit in desired.get("services", ())]


def record_ownership(stored: dict[str, Any]) -> None:
    """Format 1 took any file under one of our names for ours. Its generations show which it really wrote."""
    kept = {number: generation["desired"] for number, generation in stored["generations"].items()}
    # A change that was cut off, or one that a trial is undoing, leaves files of other generations.
    is_mixed = stored["unfinished"] or (stored["trial"] and stored["fallback"])
    on_disk = [desired for number, desired in kept.items() if is_mixed or number == str(stored["current"])]
    written = [path for desired in on_disk for path in files_of(desired)]
    written += [target for target in stored["unfinished"] if target in paths.OWNED]
    if stored["granted"]:
        written.append(paths.UDEV)
    if stored["trial"]:
        written += paths.TRIAL_FILES
        stored["made"].append(paths.FALLBACK)
    stored["files"] = dict.fromkeys(written)
    variables = {name for desired in on_disk for name in desired.get("env", ())}
    if any(desired.get("library_path") for desired in on_disk):
        variables.add("LD_LIBRARY_PATH")
    stored["variables"] = "".join(f"{name}=\n" for name in sorted(variables))
    adopted = (path for desired in on_disk for path in desired.get("adopt", ()))
    stored["watched"] = sorted({*stored["watched"], *adopted})
    stored["drivers"] = sorted(
        {desired.get("driver", {}).get("name", "") for desired in kept.values()} - {""}
    )
    stored["residual"], stored["scratch"] = [], []
    if stored["unfinished"]:
        stored["scratch"] = [parent + SCRATCH_PATTERN for parent in ("/boot", "/usr/src", paths.RUNTIMES)]


def as_step_call(undo: dict[str, Any]) -> dict[str, Any]:
    arguments = dict(undo["with"])
    if undo["do"] == "edits.block":
        del arguments["path"]
    return {"function": UNDO_FUNCTIONS[undo["do"]], "arguments": arguments, "trigger": undo["then"] or None}


def as_rejection(message: str) -> dict[str, Any]:
    causes = [cause for opening, cause in CAUSE_OF_OPENING.items() if message.startswith(opening)]
    return {"cause": causes[0] if causes else RejectionCause.ROLLBACK, "message": message}


def as_membership(entry: str) -> dict[str, Any]:
    user, group = entry.split(":")
    return {"user": user, "group": group, "uid": None, "gid": None}


def make_records(stored: dict[str, Any]) -> None:
    """Turn packed text and messages into records, and empty maps that stood for nothing into None."""
    stored["pending_triggers"] = stored.pop("owed")
    rollout = stored.pop("rollout")
    stored["proven"], stored["baseline"] = rollout.get("key", ""), rollout if "profile" in rollout else None
    stored["rejected"] = {key: as_rejection(message) for key, message in stored["rejected"].items()}
    stored["joined"] = [as_membership(entry) for entry in stored["joined"]]
    for entry in stored["history"]:
        commands = [command for command in Command if entry["what"].startswith(command.value)]
        entry["command"] = commands[0] if commands else None
    for key in ("rocm_link", "boot", "trial", "fallback"):
        stored[key] = stored[key] or None
    if stored["rocm_link"]:
        stored["rocm_link"]["ours"] = None
    if stored["trial"]:
        undo = {}
        for name, old in stored["trial"]["undo"].items():
            undo[UNDO_FUNCTIONS[old["do"]] + " " + name.partition(" ")[2]] = as_step_call(old)
        stored["trial"].update(loader="grub", undo=undo)


def last_proven_of_current(stored: dict[str, Any], proven_key: str) -> int:
    """Nothing is known against a generation that is in effect, so a roll-out does not go back from it."""
    current = stored["generations"][str(stored["current"])]
    if stored["baseline"]:
        return int(stored["baseline"]["back_to"])
    last_command = stored["history"][-1]["command"] if stored["history"] else None
    may_be_pending = stored["trial"] or stored["unfinished"] or stored["boot"]
    if may_be_pending and last_command == Command.APPLY and current["key"] != proven_key:
        return int(current["parent"])
    return int(stored["current"])


def add_proofs_and_authors(stored: dict[str, Any]) -> None:
    """Earlier state had one key for a proof, which named no boot, and it recorded no commits."""
    proven_key = stored.pop("proven")
    for number, generation in stored["generations"].items():
        generation.update(last_proven=int(number), commit="")
    if stored["current"]:
        stored["generations"][str(stored["current"])]["last_proven"] = last_proven_of_current(
            stored, proven_key
        )
    if stored["baseline"]:
        stored["baseline"].update(group="", passed=[])
    for entry in stored["history"]:
        entry.update(commit="", has_edits=False, message="")


def add_loader_details(stored: dict[str, Any]) -> None:
    """An earlier trial was GRUB's, counted in grubenv, knew nothing of kernels, and rebuilt every image."""
    generation = stored["generations"].get(str(stored["current"] or stored["trial"]["good"]), {})
    is_manual = generation.get("profile", {}).get("reboot") == "manual"
    stored["trial"].update(folder=paths.FALLBACK, counter=paths.GRUB_ENV, default="", rebuilds=True)
    stored["trial"].update(kernel="", entry="", tries="", spared=0, failed_in="", usual="")
    stored["trial"]["policy"] = {"is_manual": is_manual, "unlocks_disks": False}


def migrate(stored: dict[str, Any]) -> None:
    if stored["format"] == 1:
        record_ownership(stored)
        make_records(stored)
    if "proven" in stored:
        add_proofs_and_authors(stored)
    if stored["trial"] and "folder" not in stored["trial"]:
        add_loader_details(stored)
    if stored["baseline"]:
        stored["baseline"].setdefault("kernels", [])
