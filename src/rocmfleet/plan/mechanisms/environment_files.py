"""The environment as each of its readers takes it. None means that the file should not exist."""

import json
import re
import shlex

from rocmfleet.plan.managed_files import managed
from rocmfleet.plan.model.desired import Desired

PLAIN = re.compile(r"[A-Za-z0-9_.,:/=+-]+")
# What these search paths stand for when they are unset. For man and info, an empty entry means the system's.
WHEN_UNSET = {
    "MANPATH": "",
    "INFOPATH": "",
    "XDG_DATA_DIRS": "/usr/local/share:/usr/share",
    "XDG_CONFIG_DIRS": "/etc/xdg",
}
# A service that starts before the GPU's node exists settles for the CPU.
AWAIT_GPU = (
    "ExecStartPre=-/usr/bin/timeout 30 /bin/sh -c \"until grep -qs '^simd_count [1-9]' "
    '/sys/class/kfd/kfd/topology/nodes/*/properties; do sleep 1; done"'
)


def shell(desired: Desired) -> str | None:
    lines = [f"export {name}={shlex.quote(value)}" for name, value in sorted(desired.env.items())]
    search = dict(desired.prepend)
    search["LD_LIBRARY_PATH"] = [*desired.library_path, *search.get("LD_LIBRARY_PATH", ())]
    for name, folders in sorted(search.items()):
        if first := ":".join(dict.fromkeys(folders)):
            # Usually there is no trailing colon: an empty entry would mean the current folder.
            rest = f":${{{name}:-{WHEN_UNSET[name]}}}" if name in WHEN_UNSET else f"${{{name}:+:${name}}}"
            lines.append(f'case "${{{name}:-}}:" in {first}:*) ;; *) export {name}="{first}{rest}" ;; esac')
    return managed(lines)


def pam_value(value: str) -> str:
    """Quote a value so that pam_env, which knows no escapes, systemd and a shell all read it alike."""
    if PLAIN.fullmatch(value):
        return value
    return f'"{value}"' if "'" in value else f"'{value}'"


def pam(variables: dict[str, str]) -> str | None:
    """Our lines of /etc/environment."""
    return "".join(f"{name}={pam_value(value)}\n" for name, value in sorted(variables.items())) or None


def unit(desired: Desired) -> str | None:
    """A drop-in for a systemd service."""
    assignments = (
        f"{name}={value}".replace('"', '\\"').replace("%", "%%")
        for name, value in sorted(desired.variables.items())
    )
    return managed(["[Service]", *(f'Environment="{assignment}"' for assignment in assignments), AWAIT_GPU])


def onnx(desired: Desired) -> str | None:
    return json.dumps(desired.onnx, indent=2, sort_keys=True) + "\n" if desired.onnx else None
