"""A snapshot as it may be saved: it plans alike, and holds nothing private of other people's files."""

import copy
import json
from collections.abc import Collection
from typing import Any

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import initramfs
from rocmfleet.host.records import ImageContents
from rocmfleet.plan import ownership
from rocmfleet.plan.handmade import modprobe_lines, variables
from rocmfleet.plan.model.calls import question
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.profile.secrets import HIDDEN, is_secret, may_be_secret, without_secrets


def modprobe_outline(path: str, text: str) -> str:
    """The lines that concern the GPU's modules or set an option, without comments or secrets."""
    original = text.split("\n")
    kept = [""] * len(original)
    for line in modprobe_lines.lines_of(path, text):
        is_relevant = line.blocks_driver or line.options
        if is_relevant and not may_be_secret(line.text):
            first = line.number - 1
            kept[first : first + len(line.raw)] = original[first : first + len(line.raw)]
    return "\n".join(kept)


def image_outline(held: ImageContents, snapshot: Snapshot) -> ImageContents:
    """An image's copies are compared with the files themselves, so both are cut down alike."""
    copies = {}
    for path, text in held["files"].items():
        is_ours = path == paths.MODPROBE and not ownership.is_foreign(snapshot, path)
        if is_ours and text == snapshot.file(path):
            copies[path] = ownership.showable(snapshot, path) or ""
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
            name + equals + (HIDDEN if value and may_be_secret(name + equals + value) else value)
            for name, equals, value in pairs
        )
        lines.append(" ".join(words))
    return "\n".join(lines)


def hiding_secrets(node: Any, spared: Collection[str], key: str = "") -> Any:
    """Stored generations may hold secrets, which the first release let into a profile."""
    if isinstance(node, dict):
        return {name: hiding_secrets(value, spared, name) for name, value in node.items()}
    if not isinstance(node, str):
        return node
    # A `key` is a generation's checksum or a repository's public one.
    if key not in ("key", *spared) and key.isidentifier() and is_secret(key, node):
        return HIDDEN
    return without_secrets(node, spared)


def state_outline(text: str, snapshot: Snapshot, spared: Collection[str]) -> str:
    """A trial's undo steps hold whole files as they were found, and no plan reads them."""
    stored = json.loads(text)
    stored["images"] = {kernel: image_outline(held, snapshot) for kernel, held in stored["images"].items()}
    for key in ("trial", "way_back"):
        if stored.get(key):
            stored[key] |= {"undo": {}, "arguments": []}
    return json.dumps(hiding_secrets(stored, spared))


def for_saving(snapshot: Snapshot) -> Snapshot:
    facts, answers = copy.deepcopy(snapshot.facts), dict(snapshot.answers)
    # What the host's profile publishes on purpose stays, or a plan from the snapshot would show a change.
    spared = snapshot.generation["profile"].get("accept_risk", ()) if snapshot.generation else ()
    for path, script in facts["login_scripts"].items():
        script["text"] = without_secrets(variables.outline(snapshot, path), spared)
    for path, options in facts["modprobe_files"].items():
        options["text"] = modprobe_outline(path, options["text"])
    for path, named in facts["named_files"].items():
        named["text"] = without_secrets(ownership.showable(snapshot, path) or "", spared)
    for key in ("cmdline", "boot_menu", "boot_environment"):
        facts[key] = without_secret_arguments(facts[key])
    facts["boot_entries"] = {
        path: without_secret_arguments(text) for path, text in facts["boot_entries"].items()
    }
    if facts["state"] is not None:
        facts["state"] = state_outline(facts["state"], snapshot, spared)
    for kernel in snapshot.kernels:
        about_image = question(initramfs.read_image, kernel)
        if held := snapshot.answer(about_image):
            answers[about_image] = image_outline(held, snapshot)
    return Snapshot(facts, answers)
