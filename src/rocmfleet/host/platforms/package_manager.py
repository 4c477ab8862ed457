"""The interface to a package manager. The modules `apt` and `dnf` have it."""

from __future__ import annotations

import os
from typing import Iterable, Protocol, TypedDict


class Preview(TypedDict):
    arriving: dict[str, str]
    """The version of each package that would be installed."""
    problem: str


class PackageManager(Protocol):
    def headers_for(self, kernel: str) -> str:
        """The package with a kernel's headers."""

    def future_headers(self, installed: Iterable[str]) -> list[str]:
        """The packages that bring the headers of later kernels, without which DKMS cannot follow them."""

    def present(self) -> set[str]:
        """The names of all that is installed, in whole or in part."""

    def residual(self) -> set[str]:
        """The packages that were uninstalled, but whose configuration files are still there."""

    def simulate(self, folder: str, planned: dict[str, str | None], wanted: list[str]) -> Preview:
        """What installing would do with the planned repository files, tried in a private folder."""

    def install(self, wanted: list[str]) -> None: ...

    def unneeded(self, spare: dict[str, bool]) -> list[str]:
        """Those of the spare packages that nothing else needs. Each says whether we asked for it by name."""

    def erase(self, leaving: list[str], configured_before: list[str]) -> None:
        """Uninstall exactly these packages, and lose no configuration that is not ours."""

    def hold_obstacle(self) -> str:
        """The package that has to be installed before any can be held; empty if there is none."""

    def hold(self, names: list[str]) -> None: ...

    def release(self, names: list[str]) -> None: ...

    def proxy_for(self, url: str) -> str:
        """The proxy that the package manager's own settings give for an address; empty if they give none."""

    def is_altered(self, path: str) -> bool:
        """Whether a file differs from what its package installed."""

    def owns(self, path: str) -> bool: ...


def without_restarts() -> dict[str, str]:
    """The environment for an installation. systemctl and needrestart then leave every service as it is."""
    return {**os.environ, "SYSTEMD_OFFLINE": "1", "NEEDRESTART_SUSPEND": "1"}


def fails_checksum(report: str, path: str) -> bool:
    """Read the report of `dpkg --verify` or `rpm --verify`, in which a third character of 5 says so."""
    return any(line.endswith(path) and line[2] == "5" for line in report.splitlines())
