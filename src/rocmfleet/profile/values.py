"""What a schema cannot say about a value."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from rocmfleet.hardware import targets
from rocmfleet.problems import Problem, suggest
from rocmfleet.profile.document import Document

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
OVERRIDE_NAME = re.compile(OVERRIDE + r"(?:_([0-9]+))?")
PCI_ADDRESS = re.compile(r"(?:[0-9a-f]{4}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
ADOPTABLE = re.compile(
    r"/etc/(modprobe\.d/[^/]+\.conf|profile\.d/[^/]+\.sh|environment|profile|bash\.bashrc)"
)
UUID = re.compile(r"gpu-[0-9a-f]{16}")
# One value for every user and session would break logins, or the shell that runs them.
LOGIN_VARIABLES = frozenset(
    {"HOME", "SHELL", "USER", "LOGNAME", "IFS", "ENV", "BASH_ENV", "UID", "EUID", "PPID", "SHELLOPTS"}
    | {"BASHOPTS", "ZDOTDIR", "PYTHONHOME", "GCONV_PATH", "XDG_RUNTIME_DIR", "XAUTHORITY"}
    | {"PROMPT_COMMAND", "TMOUT", "PERL5OPT"}
)
# Lists of folders whose names do not end in PATH.
OTHER_SEARCH_PATHS = ("XDG_DATA_DIRS", "XDG_CONFIG_DIRS", "PERL5LIB", "RUBYLIB", "R_LIBS")
# Names that end in PATH and take one folder or file, or that decide what the C library loads or `cd` does.
NOT_SEARCH_PATHS = re.compile(
    r"(ROCM|HIP|HSA|CUDA|MIOPEN|ROCBLAS|HIPBLASLT|DEVICE_LIB)_\w*PATH|LD_(?!LIBRARY_PATH$)\w*"
    r"|GCONV_PATH|LOCPATH|NLSPATH|CDPATH|MAILPATH"
)
# Under `env`, these name folders from which programs take code.
CODE_PATHS = ("PYTHONPATH", "PYTHONUSERBASE", "PYTHONSTARTUP", "PERL5LIB", "PERLLIB", "RUBYLIB", "NODE_PATH")
# sshd starts no session with 1,000 variables, and execve takes no variable of over 128 KiB.
MAX_VARIABLES = 400
MAX_ENVIRONMENT_BYTES = 64 << 10
# Older pam_env reads a line into 1,024 bytes.
MAX_LINE = 1000
# One argument of a program has 128 KiB, and a character up to four bytes.
MAX_COMMAND = 30_000
UNCARRIED = {
    "#": "/etc/environment ends the line there, even inside quotes",
    "$": "systemd expands it in /etc/environment and PAM does not",
    "\\": "systemd takes it as an escape in /etc/environment and PAM does not",
}


def entries(data: Any, key: str) -> list[tuple[int, str]]:
    """The text items of a list, or of a lone value; the schema reports anything else."""
    node = data.get(key) if isinstance(data, dict) else None
    items = node if isinstance(node, list) else [node]
    return [(index, item) for index, item in enumerate(items) if isinstance(item, str)]


def is_adoptable(path: str) -> bool:
    """Whether `adopt` can name this file. U+FFFD stands for a byte of a name that is not UTF-8."""
    is_exact = path.isprintable() and "\ufffd" not in path
    return is_exact and bool(ADOPTABLE.fullmatch(path)) and "zz-rocmfleet." not in path


def is_search_path(name: str) -> bool:
    """Whether a variable is a list of folders, so that `prepend` can put more in front."""
    return name in OTHER_SEARCH_PATHS or (name.endswith("PATH") and not NOT_SEARCH_PATHS.fullmatch(name))


def code_folders(env: Mapping[str, str], prepend: Mapping[str, Sequence[str]]) -> list[tuple[str, str]]:
    """Each folder that these settings make programs search, with the variable that names it."""
    folders = [(name, folder) for name, listed in prepend.items() for folder in listed]
    return folders + [
        (name, folder)
        for name in CODE_PATHS
        for folder in env.get(name, "").split(":")
        if folder.startswith("/")
    ]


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
    if name in CODE_PATHS and value and not all(folder.startswith("/") for folder in value.split(":")):
        return "has an entry that is not absolute, so root would run code from wherever it stands", ""
    if not value.isprintable():
        return "holds a line break or a control character", "Write it on one line."
    if "'" in value and set(value) & set('"`'):
        return "holds `'` beside `\"` or a backtick, which no quoting carries to every reader", ""
    if len(f"{name}={value}".encode()) > MAX_LINE:
        return f"is longer than {MAX_LINE} bytes, which PAM would cut", ""
    return None


def mapping_at(document: Document, *trail: str) -> dict[str, Any]:
    """The map under these keys; the schema reports anything else that is there."""
    node = document.data
    for key in trail:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def variable_problems(document: Document, *trail: str) -> Iterator[Problem]:
    for name, value in mapping_at(document, *trail).items():
        if isinstance(value, str) and (problem := variable_problem(name, value)):
            yield Problem(document.where(*trail, name), f"{name} {problem[0]}.", problem[1])


def is_gpu(selector: str) -> bool:
    return selector in targets.FAMILIES or bool(targets.TARGET.fullmatch(selector))


def unknown_gpu(where: str, name: str) -> Problem:
    hint = suggest(name, [*targets.FAMILIES, *targets.FAMILY_OF])
    return Problem(where, f"`{name}` is not a GPU target or family.", hint)


def problems(document: Document, fixes: Collection[str]) -> Iterator[Problem]:
    data = document.data
    yield from variable_problems(document, "env")
    for name, folders in mapping_at(document, "prepend").items():
        if folders is not None and not is_search_path(name):
            yield Problem(
                document.where("prepend", name),
                f"{name} is not a search path, so `prepend` would break it.",
                "It is for lists of folders, such as PATH, LD_LIBRARY_PATH, PYTHONPATH and MANPATH.",
            )
    for name, command in mapping_at(document, "checks", "commands").items():
        if isinstance(command, str) and ("\0" in command or len(command) > MAX_COMMAND):
            yield Problem(
                document.where("checks", "commands", name),
                f"The command `{name}` holds a NUL character, or is longer than {MAX_COMMAND} characters.",
                "Put it in a script on the host.",
            )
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
        if not is_adoptable(path):
            hint = "Name a file in /etc/modprobe.d or /etc/profile.d, or /etc/environment."
            yield Problem(document.where("adopt", index), f"{path} cannot be adopted.", hint)
