"""The shared libraries of an install prefix."""

from __future__ import annotations

import os

from rocmfleet.host.reading import names

LIBRARY_FOLDERS = ("lib", "lib64")


def libraries(prefix: str) -> list[str]:
    """The shared libraries that the dynamic linker would find there, links included."""
    shared = []
    for folder in LIBRARY_FOLDERS:
        for name in names(f"{prefix}/{folder}"):
            path = f"{prefix}/{folder}/{name}"
            if ".so" in name and os.path.isfile(path):
                with open(path, "rb") as file:
                    if file.read(4) == b"\x7fELF":
                        shared.append(path)
    return shared
