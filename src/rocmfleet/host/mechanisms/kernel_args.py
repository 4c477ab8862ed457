"""Kernel arguments, where the boot loader's own tool keeps them. Elsewhere they are a file of ours."""

from __future__ import annotations

from rocmfleet.host.platforms.registry import BOOT_LOADERS
from rocmfleet.host.records import State


def list_entries(loader: str) -> list[list[str]]:
    """The arguments of each boot entry."""
    return BOOT_LOADERS[loader].entries()


def set_arguments(state: State, loader: str, wanted: list[str]) -> None:
    """Make exactly these arguments be the ones that we have added."""
    BOOT_LOADERS[loader].set_arguments(state, wanted)
