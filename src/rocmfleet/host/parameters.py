"""Module parameters as the kernel parses them. A value that it cannot parse stops the module."""

from __future__ import annotations

import re

from rocmfleet.host.wire import HostError, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.state import State

BITS = {"byte": 8, "short": 16, "int": 32, "hexint": 32, "long": 64, "llong": 64}
UNSIGNED = ("byte", "hexint")
BOOLEAN = ("bool", "invbool", "bint")
# The kernel does not publish the size of a string parameter; amdgpu's have 256 bytes.
LONGEST = {"string": 255, "charp": 1024}


def describe(kernel_and_module: str) -> str:
    """Lines of `name:type`, after an empty one; nothing if the kernel has no such module."""
    kernel, module = kernel_and_module.split()
    status, output, errors = resolve("commands.attempt")("modinfo", "-k", kernel, "-F", "parmtype", module)
    if status and "not found" not in errors:
        raise HostError(f"modinfo failed: {errors.strip()}")
    return "" if status else "\n" + str(output)


def types(description: str) -> dict[str, str]:
    return dict(line.partition(":")[::2] for line in description.split("\n") if line)


def number(text: str) -> int | None:
    """C's reading: 0x is hexadecimal and a leading 0 is octal."""
    found = re.fullmatch(r"[+-]?(?:(0[xX][0-9a-fA-F]+)|(0[0-7]*)|[1-9][0-9]{0,30})", text)
    return int(text, 16 if found[1] else 8 if found[2] else 10) if found else None


def truth(text: str) -> bool | None:
    """Spellings that every supported kernel takes; `true` and `false` need a newer one."""
    if text.lower() in ("1", "y", "yes", "on"):
        return True
    return False if text.lower() in ("0", "n", "no", "off") else None


def same(wanted: str, live: str) -> bool:
    if live in ("Y", "N") or (live in ("0", "1") and number(wanted) is None):
        return truth(wanted) == truth(live)
    if number(wanted) is not None and number(live) is not None:
        return number(wanted) == number(live)
    return wanted == live


def objection(kind: str, value: str) -> str:
    """What a parameter of this type expects, if `value` is not that."""
    if kind.startswith("array of "):
        return next(filter(None, (objection(kind[9:], item) for item in value.split(","))), "")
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


def require_parsable(_: State, kernels: list[str], options: dict[str, dict[str, str]]) -> None:
    """For a module that was built during this change, and so was not there to plan against."""
    for kernel in kernels:
        for module, values in options.items():
            known = types(describe(f"{kernel} {module}"))
            for name, value in values.items():
                expected = objection(known[name], value) if name in known else "no such parameter"
                if expected:
                    raise HostError(
                        f"The new {module} for {kernel} cannot take {name}={value}: {expected}.",
                        "Correct the profile and apply again, or roll back.",
                    )
