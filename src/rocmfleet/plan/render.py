"""The text of each file that we own. None means that the file should not exist."""

import json
import re
import shlex

from rocmfleet.host import paths
from rocmfleet.plan.desired import Desired

HEADER = "# Managed by rocmfleet. Edits are overwritten; change the host's profile instead."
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


def managed(lines: list[str]) -> str | None:
    return "\n".join([HEADER, *lines, ""]) if lines else None


def modprobe(desired: Desired) -> str | None:
    modules = sorted(desired.module_options.items())
    return managed(
        [
            f"options {module} {name}={value}"
            for module, given in modules
            for name, value in sorted(given.items())
        ]
    )


def dracut(desired: Desired) -> str | None:
    """A generic dracut image leaves out /etc/modprobe.d."""
    return managed([f'install_items+=" {paths.MODPROBE} "'] if desired.module_options else [])


def grub(desired: Desired) -> str | None:
    """The _DEFAULT arguments come last, so they win; recovery entries do not get them."""
    line = f'GRUB_CMDLINE_LINUX_DEFAULT="$GRUB_CMDLINE_LINUX_DEFAULT {" ".join(desired.kernel_args)}"'
    return managed([line] if desired.kernel_args else [])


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
    """Read alike by pam_env, which knows no escapes, by systemd, and by a shell that sources it."""
    return value if PLAIN.fullmatch(value) else f'"{value}"' if "'" in value else f"'{value}'"


def pam(variables: dict[str, str]) -> str | None:
    return "".join(f"{name}={pam_value(value)}\n" for name, value in sorted(variables.items())) or None


def unit(desired: Desired) -> str | None:
    quoted = (
        f"{name}={value}".replace('"', '\\"').replace("%", "%%")
        for name, value in sorted(desired.variables.items())
    )
    return managed(["[Service]", *(f'Environment="{one}"' for one in quoted), AWAIT_GPU])


def udev(gids: list[int]) -> str | None:
    """An ACL beside the render group. Group entries outlive the seat changes that clear user ones."""
    entries = ",".join(f"g:{gid}:rw" for gid in gids)
    devices = ('KERNEL=="kfd"', 'SUBSYSTEM=="drm", KERNEL=="renderD*"') if gids else ()
    return managed(
        [f'ACTION!="remove", {one}, RUN+="/usr/bin/setfacl -m {entries} $devnode"' for one in devices]
    )


def linker(desired: Desired) -> str | None:
    return managed(desired.runtime.library_path if desired.runtime else [])


def linker_first(desired: Desired) -> str | None:
    return managed([f"include {paths.LINKER}"] if desired.runtime else [])


def onnx(desired: Desired) -> str | None:
    return json.dumps(desired.onnx, indent=2, sort_keys=True) + "\n" if desired.onnx else None
