"""Module options as the kernel parses them. A value that it cannot parse stops the module from loading.

The file in /etc/modprobe.d is a whole file of ours, so this mechanism has no step of its own to write it.
"""

from __future__ import annotations

import re
from typing import TypedDict

from rocmfleet.host.errors import HostError
from rocmfleet.host.probe import boot
from rocmfleet.host.records import State
from rocmfleet.host.system.commands import attempt

BITS = {"byte": 8, "short": 16, "int": 32, "hexint": 32, "long": 64, "llong": 64}
UNSIGNED = ("byte", "hexint")
BOOLEAN = ("bool", "invbool", "bint")
# The kernel does not publish the size of a string parameter; amdgpu's have 256 bytes.
LONGEST = {"string": 255, "charp": 1024}


class BuiltIn(TypedDict, total=False):
    is_built_in: bool
    """It is part of the kernel itself, which reads no modprobe.d."""


class ModuleInfo(BuiltIn):
    exists: bool
    types: dict[str, str]
    """The type of each parameter."""


def parse_types(listing: str) -> dict[str, str]:
    return dict(line.partition(":")[::2] for line in listing.split("\n") if line)


def module_info(kernel: str, module: str) -> ModuleInfo:
    """What modinfo says of a kernel's module."""
    status, output, errors = attempt("modinfo", "-k", kernel, "-F", "parmtype", module)
    if status and "not found" not in errors:
        raise HostError(f"modinfo failed: {errors.strip()}")
    return {
        "exists": not status,
        "types": parse_types(output),
        "is_built_in": boot.is_built_in(kernel, module),
    }


def number(text: str) -> int | None:
    """C's reading: 0x is hexadecimal and a leading 0 is octal."""
    for base, digits in ((16, "0[xX][0-9a-fA-F]+"), (8, "0[0-7]*"), (10, "[1-9][0-9]{0,30}")):
        if re.fullmatch("[+-]?" + digits, text):
            return int(text, base)
    return None


def truth(text: str) -> bool | None:
    """Spellings that every supported kernel takes; `true` and `false` need a newer one."""
    if text.lower() in ("1", "y", "yes", "on"):
        return True
    return False if text.lower() in ("0", "n", "no", "off") else None


def is_same_value(wanted: str, live: str) -> bool:
    """Whether two spellings mean one value, as `off` and `N`, or `0x10` and `16`."""
    if live in ("Y", "N") or (live in ("0", "1") and number(wanted) is None):
        return truth(wanted) == truth(live)
    if number(wanted) is not None and number(live) is not None:
        return number(wanted) == number(live)
    return wanted == live


def expectation(kind: str, value: str) -> str:
    """What a parameter of this type expects, if `value` is not that."""
    if kind.startswith("array of "):
        return next(filter(None, (expectation(kind[9:], item) for item in value.split(","))), "")
    if kind in BOOLEAN:
        return "" if truth(value) is not None else "1 or 0"
    if kind in LONGEST:
        return "" if len(value) <= LONGEST[kind] else f"at most {LONGEST[kind]} characters"
    bits = BITS.get(kind.lstrip("u"))
    if bits is None:
        return f"a value of its own kind ({kind or 'undeclared'}), which cannot be checked"
    signed = kind[0] != "u" and kind not in UNSIGNED
    low, high = (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
    parsed = number(value) if signed or value[:1] != "-" else None
    return "" if parsed is not None and low <= parsed <= high else f"a number from {low} to {high}"


def type_error(info: ModuleInfo, name: str, value: str) -> str:
    """What the module's parameter takes, if `value` is not that; empty too if it has no such parameter."""
    return expectation(info["types"][name], value) if name in info["types"] else ""


def require_parsable(_: State, next_kernel: str, options: dict[str, dict[str, str]]) -> None:
    """Check options against a module that was built during this change, and so could not be planned for."""
    for kernel in boot.kernels():
        for module, values in options.items():
            info = module_info(kernel, module)
            for name, value in values.items():
                expected = type_error(info, name, value)
                if kernel == next_kernel and name not in info["types"]:
                    expected = "no such parameter"
                if expected:
                    raise HostError(
                        f"The new {module} for {kernel} cannot take {name}={value}: {expected}.",
                        "Correct the profile and apply again, or roll back.",
                    )
