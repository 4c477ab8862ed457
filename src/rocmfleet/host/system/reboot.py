"""Rebooting a host that nobody is using."""

from __future__ import annotations

import os

from rocmfleet.host.errors import DeferredError
from rocmfleet.host.store import state as store
from rocmfleet.host.system.commands import run
from rocmfleet.host.system.occupancy import survey


def reboot_if_idle() -> None:
    """Reboot, unless a last look finds a blocker. It holds the lock, so that no change is cut short."""
    with store.locked():
        blockers = survey()["blockers"]
        if blockers:
            raise DeferredError(f"Not rebooted: {'; '.join(blocker['message'] for blocker in blockers)}.")
        os.sync()
        run("reboot")
