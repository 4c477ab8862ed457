"""What else a login may run or read, beyond the scripts that the probe returns.

A variable that such a file mentions cannot be moved safely. Only names leave the host, never text.
"""

from __future__ import annotations

import glob
import json
import os
import re

from rocmfleet.host import paths
from rocmfleet.host.commands import attempt
from rocmfleet.host.configuration import GPU_PREFIXES, login_scripts
from rocmfleet.host.reading import read_shared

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
    real = os.path.realpath(path)
    return not (
        attempt("dpkg-query", "--search", real).status and attempt("rpm", "--query", "--file", real).status
    )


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


def describe(_: str) -> str:
    """What stands in the way of moving variables, as JSON.

    `mentions` has a file for each GPU word, `sourced` a file for each login script that it names, and
    `opaque` the login scripts that run code which cannot be read beforehand.
    """
    scripts = {os.path.realpath(path): path for path in (*login_scripts(), paths.SHELL)}
    mentions: dict[str, str] = {}
    sourced: dict[str, str] = {}
    units = [path for pattern in UNITS for path in sorted(glob.glob(pattern))]
    queue = [*scripts.values(), *(path for one in OTHER_START_UP_FILES for path in sorted(glob.glob(one)))]
    seen = set(map(os.path.realpath, queue))
    queue += units
    for path in queue:
        code = code_of(path)
        for word in paths_in(code):
            if os.path.realpath(word).startswith("/etc/profile.d/") and os.path.realpath(word) in scripts:
                sourced.setdefault(scripts[os.path.realpath(word)], path)
            for named in [] if path in units else sorted(glob.glob(word)):
                if os.path.realpath(named) not in seen and len(queue) < MAX_FILES:
                    seen.add(os.path.realpath(named))
                    queue.append(named)
        if path not in units and os.path.realpath(path) not in scripts:
            for word in re.findall(r"[A-Za-z_]\w*", code):
                if word.startswith(GPU_PREFIXES):
                    mentions.setdefault(word, path)
    opaque = [path for path in login_scripts() if path != paths.ENVIRONMENT and runs_unknown_code(path)]
    return json.dumps({"mentions": mentions, "sourced": sourced, "opaque": opaque})
