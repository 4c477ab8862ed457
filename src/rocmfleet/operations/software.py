"""ROCm, patched runtimes and the kernel module. The arguments are the profile's keys."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, amend


@operation()
def rocm(
    version: str | None = None,
    source: str = "existing",
    packages: Sequence[str] | None = None,
    mirror: str | None = None,
    key: str | None = None,
) -> Commands:
    """Check or install a ROCm release."""
    yield from amend(
        rocm={"version": version, "source": source, "packages": packages, "mirror": mirror, "key": key}
    )


@operation()
def runtime(
    archive: str | None = None,
    sha256: str | None = None,
    build: str | None = None,
    pythons: Sequence[str] | None = None,
) -> Commands:
    """Install a patched runtime; with no arguments, go back to the stock one."""
    given = {"archive": archive, "sha256": sha256, "build": build}
    yield from amend(runtime=given if archive or build else None, pythons=pythons)


@operation()
def driver(settings: Mapping[str, Any]) -> Commands:
    """Choose the kernel module: `{"source": "in-tree"}`."""
    yield from amend(driver=settings)
