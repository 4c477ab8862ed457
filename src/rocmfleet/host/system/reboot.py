"""What stands in the way of a reboot, and rebooting a host when nothing does."""

from __future__ import annotations

import os
from typing import TypedDict

from rocmfleet.host import paths
from rocmfleet.host.errors import DeferredError
from rocmfleet.host.platforms.registry import BOOT_LOADERS
from rocmfleet.host.probe import boot, menus
from rocmfleet.host.reading import read
from rocmfleet.host.store import state as store
from rocmfleet.host.system import boot_order, encryption, occupancy, package_locks
from rocmfleet.host.system.commands import run


class Blockers(TypedDict):
    """Each reason is the end of a sentence."""

    temporary: list[str]
    permanent: list[str]
    """No waiting will end these."""
    gpu_users: list[str]


def other_system() -> str:
    """The title of what boots next, if that is not this system."""
    menu, state = menus.boot_menu(), store.parse(read(paths.STATE))
    default = BOOT_LOADERS[menu["boot_loader"]].default_boot(menu, boot.kernels(), state)
    return boot_order.other_loader() or default.other_system


def lasting_blockers(*, unlocks_disks: bool) -> list[str]:
    """Why the host would not come back by itself."""
    reasons = [
        f"{disk} needs a passphrase at boot, unless the profile has `disk_unlock: automatic`"
        for disk in ([] if unlocks_disks else encryption.locked_disks())
    ]
    if other := other_system():
        reasons.append(f"its next boot is another system: {other}")
    return reasons


def blockers(*, unlocks_disks: bool) -> Blockers:
    temporary, gpu_users = occupancy.survey()
    if installer := package_locks.holder():
        temporary.append(f"{installer} is at work on the packages")
    return {
        "temporary": temporary,
        "permanent": lasting_blockers(unlocks_disks=unlocks_disks),
        "gpu_users": gpu_users,
    }


def reboot_if_idle(*, unlocks_disks: bool) -> None:
    """Reboot, unless a last look finds a blocker. It holds the lock, so that no change is cut short."""
    with store.locked():
        found = blockers(unlocks_disks=unlocks_disks)
        if reasons := [*found["temporary"], *found["permanent"]]:
            raise DeferredError(f"Not rebooted: {'; '.join(reasons)}.")
        os.sync()
        run("reboot")
