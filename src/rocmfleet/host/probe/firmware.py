"""UEFI variables, through which the firmware and the boot loader say how this boot came about."""

from __future__ import annotations

from rocmfleet.host.reading import read_bytes

VARIABLES = "/sys/firmware/efi/efivars"
# A variable's name ends in the id of whoever defined it.
GLOBAL = "8be4df61-93ca-11d2-aa0d-00e098032b8c"
LOADER = "4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
SHIM = "605dab50-e046-4300-abb6-3dd810dd8b23"


def variable(name: str, vendor: str) -> bytes:
    """A variable's value, which follows four bytes of attributes; empty if it is not set."""
    return (read_bytes(f"{VARIABLES}/{name}-{vendor}") or b"")[4:]


def loader_text(name: str) -> str:
    """A variable of systemd's Boot Loader Interface."""
    value = variable(name, LOADER)
    return value.decode("utf-16-le", "replace").rstrip("\0") if value else ""


def enforces_signatures() -> bool:
    """Whether Secure Boot is on, and has not been set aside by `mokutil --disable-validation`."""
    return variable("SecureBoot", GLOBAL) == b"\x01" and not variable("MokSBStateRT", SHIM)
