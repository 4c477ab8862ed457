"""What a schema cannot say about a value."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from rocmfleet.hardware import targets
from rocmfleet.problems import Problem, suggest
from rocmfleet.profile.document import Document

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
OVERRIDE_NAME = re.compile(OVERRIDE + r"(?:_([0-9]+))?")
PCI_ADDRESS = re.compile(r"(?:[0-9a-f]{4}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
UUID = re.compile(r"gpu-[0-9a-f]{16}")
# One value for every user and session would break logins, or the shell that runs them.
LOGIN_VARIABLES = frozenset(
    {"HOME", "SHELL", "USER", "LOGNAME", "IFS", "ENV", "BASH_ENV", "UID", "EUID", "PPID", "SHELLOPTS"}
)
# Older pam_env reads a line into 1,024 bytes.
MAX_LINE = 1000
UNCARRIED = {
    "#": "/etc/environment ends the line there, even inside quotes",
    "$": "systemd expands it in /etc/environment and PAM does not",
    "\\": "systemd takes it as an escape in /etc/environment and PAM does not",
}


def entries(data: Any, key: str) -> list[tuple[int, str]]:
    """The text items of a list, or of a lone value; the schema reports anything else."""
    found = data.get(key) if isinstance(data, dict) else None
    items = found if isinstance(found, list) else [found]
    return [(index, item) for index, item in enumerate(items) if isinstance(item, str)]


def variable_problem(name: str, value: str) -> tuple[str, str] | None:
    if name == "PATH" or name.startswith("LD_"):
        return "can break every login", "Use `prepend:` for search paths, or `runtime:` for libraries."
    if name in LOGIN_VARIABLES:
        return "can break every login", "It belongs to each user's session."
    if OVERRIDE_NAME.fullmatch(name) and not targets.from_override(value):
        hint = "Write three numbers such as 10.3.0, or use the fix `gfx-override`. To unset it, write null."
        return f"is `{value}`, which stops ROCm from starting", hint
    for character, reason in UNCARRIED.items():
        if character in value:
            return f"holds `{character}`, and {reason}", "Write the value without it."
    if not value.isprintable():
        return "holds a line break or a control character", "Write it on one line."
    if "'" in value and set(value) & set('"`'):
        return "holds `'` beside `\"` or a backtick, which no quoting carries to every reader", ""
    if len(f"{name}={value}".encode()) > MAX_LINE:
        return f"is longer than {MAX_LINE} bytes, which PAM would cut", ""
    return None


def variable_problems(document: Document, *trail: str) -> Iterator[Problem]:
    env = document.data
    for key in trail:
        env = env.get(key) if isinstance(env, dict) else None
    for name, value in env.items() if isinstance(env, dict) else ():
        if isinstance(value, str) and (found := variable_problem(name, value)):
            yield Problem(document.where(*trail, name), f"{name} {found[0]}.", found[1])


def is_gpu(selector: str) -> bool:
    return selector in targets.FAMILIES or bool(targets.TARGET.fullmatch(selector))


def unknown_gpu(where: str, found: str) -> Problem:
    hint = suggest(found, [*targets.FAMILIES, *targets.FAMILY_OF])
    return Problem(where, f"`{found}` is not a GPU target or family.", hint)


def problems(document: Document, fixes: Collection[str]) -> Iterator[Problem]:
    data = document.data
    yield from variable_problems(document, "env")
    for index, gpu in entries(data, "gpu"):
        if not is_gpu(gpu.lower()):
            yield unknown_gpu(document.where("gpu", index), gpu)
    for index, device in entries(data, "devices"):
        lower = device.lower()
        if not (is_gpu(lower) or PCI_ADDRESS.fullmatch(lower) or UUID.fullmatch(lower)):
            yield Problem(
                document.where("devices", index),
                f"`{device}` is not a target, a PCI address or a UUID.",
                "Write gfx1031, 0000:03:00.0 or GPU-<16 digits>; tools disagree about indexes.",
            )
    for index, fix in entries(data, "fixes"):
        if fix not in fixes:
            yield Problem(document.where("fixes", index), f"There is no fix `{fix}`.", suggest(fix, fixes))
    for index, path in entries(data, "adopt"):
        if (
            not re.fullmatch(
                r"/etc/(modprobe\.d/[^/]+\.conf|profile\.d/[^/]+\.sh|environment|profile|bash\.bashrc)", path
            )
            or "rocmfleet" in path
        ):
            hint = "Name a file in /etc/modprobe.d or /etc/profile.d, or /etc/environment."
            yield Problem(document.where("adopt", index), f"{path} cannot be adopted.", hint)
