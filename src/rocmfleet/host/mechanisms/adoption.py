"""Retiring lines of other people's files, and finding out what else depends on them."""

from __future__ import annotations

import glob
import os
import re
from typing import TypedDict

from rocmfleet.host import paths
from rocmfleet.host.platforms.registry import PACKAGE_MANAGERS
from rocmfleet.host.probe.configuration import GPU_PREFIXES, login_scripts
from rocmfleet.host.reading import read_shared
from rocmfleet.host.records import State
from rocmfleet.host.store import state as store
from rocmfleet.host.system import blocks, owned_files

# Read by other shells, by PAM itself, and by graphical and systemd user sessions.
OTHER_START_UP_FILES = (
    *("/etc/security/pam_env.conf", "/etc/default/locale", "/etc/environment.d/*.conf"),
    *("/etc/bashrc", "/etc/profile.d/sh.local", "/etc/zsh/z*", "/etc/zshenv", "/etc/zprofile", "/etc/zshrc"),
    *("/etc/X11/Xsession.d/*", "/etc/ssh/sshrc"),
)
# These get no PAM environment, so they may source a login script for its variables.
UNITS = (paths.UNITS + "/*.service", paths.UNITS + "/*.service.d/*.conf")
PATH_WORD = re.compile(r"(?<![\w$}/.])/[\w.+@*/-]+")
COMMENT = re.compile(r"(?m)^[ \t]*#.*$|" + re.escape(paths.RETIRED) + ".*$")
SOURCE = re.compile(r"(?m)(?:^|[;&|({]|\b(?:then|do|else))[ \t]*(?:\.|source)[ \t]+(\S+)")
EVAL = re.compile(r"\beval[ \t]")
MAX_FILES, MAX_BYTES, MAX_DEPTH = 1000, 256 << 10, 3


def code_of(path: str) -> str:
    """A script without its comments; empty for anything that is not a small text file."""
    real = os.path.realpath(path)
    if real.startswith(("/proc/", "/sys/", "/dev/")) or not os.path.isfile(real):
        return ""
    text = (read_shared(path) or "") if os.path.getsize(real) <= MAX_BYTES else ""
    return "" if "\0" in text else COMMENT.sub("", text)


def paths_in(code: str) -> list[str]:
    """The absolute paths and patterns in a script. One with many stars could match a whole disk."""
    return [word for word in PATH_WORD.findall(code) if word.count("*") <= 1 and word.count("/") > 1]


def is_packaged(path: str) -> bool:
    return any(manager.owns(os.path.realpath(path)) for manager in PACKAGE_MANAGERS.values())


def runs_unknown_code(path: str, depth: int = 0) -> bool:
    """Whether a hand-made script evaluates text, or sources a file whose path it computes.

    A distribution's own scripts do both, to set a locale or load completions, and set no GPU variable.
    """
    code = code_of(path)
    sourced = [word.rstrip(";)").strip("\"'") for word in SOURCE.findall(code)]
    if path == "/etc/profile":
        sourced = [word for word in sourced if word not in ("$i", "/etc/bash.bashrc")]
    is_literal = [word.startswith("/") and not set(word) & set("$`*?") for word in sourced]
    if EVAL.search(code) or not all(is_literal):
        return not is_packaged(path)
    return any(depth > MAX_DEPTH or runs_unknown_code(word, depth + 1) for word in sourced)


class Dependents(TypedDict):
    """What stands in the way of moving variables. Only names leave the host, never text."""

    mentions: dict[str, str]
    """For each GPU word, a file beyond the login scripts that has it."""
    sourced: dict[str, str]
    """For each login script, a file that names it."""
    opaque: list[str]
    """The login scripts that run code which cannot be read beforehand."""


def find_dependents() -> Dependents:
    """Search what else a login may run or read, beyond the scripts that the probe returns."""
    scripts = {os.path.realpath(path): path for path in (*login_scripts(), paths.SHELL)}
    mentions: dict[str, str] = {}
    sourced: dict[str, str] = {}
    units = [path for pattern in UNITS for path in sorted(glob.glob(pattern))]
    queue = [
        *scripts.values(),
        *(path for pattern in OTHER_START_UP_FILES for path in sorted(glob.glob(pattern))),
    ]
    seen = set(map(os.path.realpath, queue))
    queue += units
    for path in queue:
        code = code_of(path)
        for word in paths_in(code):
            if os.path.realpath(word).startswith("/etc/profile.d/") and os.path.realpath(word) in scripts:
                sourced.setdefault(scripts[os.path.realpath(word)], path)
            if path in units:
                continue
            for named in sorted(glob.glob(word)):
                if os.path.realpath(named) not in seen and len(queue) < MAX_FILES:
                    seen.add(os.path.realpath(named))
                    queue.append(named)
        if path not in units and os.path.realpath(path) not in scripts:
            for word in re.findall(r"[A-Za-z_]\w*", code):
                if word.startswith(GPU_PREFIXES):
                    mentions.setdefault(word, path)
    opaque = [path for path in login_scripts() if path != paths.ENVIRONMENT and runs_unknown_code(path)]
    return {"mentions": mentions, "sourced": sourced, "opaque": opaque}


def retirement_mark(path: str) -> str:
    """In a script the line stays a command that does nothing, as an `if` may not be empty."""
    is_script = path != paths.ENVIRONMENT and not path.endswith(".conf")
    return ": " + paths.RETIRED if is_script else paths.RETIRED


def retire(state: State, path: str, lines: list[str], numbers: list[int] | None = None) -> None:
    """Comment out these lines of a foreign file, and bring back any others.

    With `numbers`, a line is commented out only at those places: its text may stand elsewhere too.
    """
    present, mark = owned_files.read_lines(path), retirement_mark(path)
    store.record(state, state["watched"], path)
    ours = blocks.our_variables(present, state["variables"]) if path == paths.ENVIRONMENT else []
    edited = []
    for index, line in enumerate(present):
        bare = line[len(mark) :] if line.startswith(mark) else line
        placed = index not in ours and (numbers is None or index + 1 in numbers or bare != line)
        named = owned_files.encoded(bare).decode(errors="replace") in lines
        edited.append(mark + bare if placed and named else bare)
    owned_files.write_shared(state, path, "\n".join(edited))
