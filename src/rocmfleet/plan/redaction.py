"""A snapshot as it may be saved: it plans alike, and holds nothing private of other people's files."""

import json
from typing import Any

from rocmfleet.host import paths
from rocmfleet.plan import diffs, foreign, ownership, variables
from rocmfleet.plan.snapshot import Snapshot
from rocmfleet.profile.secrets import may_be_secret

COMMAND_LINES = ("cmdline", "grub-menu", "grubby", "grubenv", "bls-grubenv")


def modprobe_outline(path: str, text: str) -> str:
    """The lines that concern the GPU's modules or set an option, without comments or secrets."""
    original = text.split("\n")
    kept = [""] * len(original)
    for line in foreign.lines_of(path, text):
        is_relevant = line.blocks_driver or line.options
        if is_relevant and not may_be_secret(line.text):
            first = line.number - 1
            kept[first : first + len(line.raw)] = original[first : first + len(line.raw)]
    return "\n".join(kept)


def image_outline(held: dict[str, Any], snapshot: Snapshot) -> dict[str, Any]:
    """An image's copies are compared with the files themselves, so both are cut down alike."""
    copies = {}
    for path, text in held.get("files", {}).items():
        is_ours = path == paths.MODPROBE and not ownership.is_foreign(snapshot, path)
        if is_ours and text == snapshot.file(path):
            copies[path] = ownership.showable(snapshot, path)
        elif is_ours and text == snapshot.state["files"].get(path):
            copies[path] = text
        else:
            copies[path] = modprobe_outline(path, text)
    return {**held, "files": copies}


def without_secret_arguments(text: str) -> str:
    """A kernel's command line can hold the password of a network disk."""
    lines = []
    for line in text.split("\n"):
        pairs = (word.partition("=") for word in line.split(" "))
        words = (
            name + equals + (diffs.HIDDEN if value and may_be_secret(name + equals + value) else value)
            for name, equals, value in pairs
        )
        lines.append(" ".join(words))
    return "\n".join(lines)


def state_outline(snapshot: Snapshot) -> str:
    """A trial's undo steps hold whole files as they were found, and no plan reads them."""
    stored = json.loads(snapshot["state"])
    stored["images"] = {kernel: image_outline(held, snapshot) for kernel, held in stored["images"].items()}
    if stored["trial"]:
        stored["trial"] |= {"undo": {}, "arguments": []}
    return json.dumps(stored)


def for_saving(snapshot: Snapshot) -> dict[str, str]:
    facts = dict(snapshot.facts)
    for path in snapshot.each("variables"):
        facts["variables " + path] = variables.outline(snapshot, path)
    for path, text in snapshot.each("modprobe").items():
        facts["modprobe " + path] = modprobe_outline(path, text)
    for path in snapshot.each("file"):
        facts["file " + path] = ownership.showable(snapshot, path) or ""
    for kernel, answer in snapshot.each("image").items():
        facts["image " + kernel] = json.dumps(image_outline(json.loads(answer), snapshot))
    for key in facts.keys() & COMMAND_LINES:
        facts[key] = without_secret_arguments(facts[key])
    if "state" in facts:
        facts["state"] = state_outline(snapshot)
    return facts
