"""Commands that have to run after certain files change. Each is noted before the write that needs it."""

from __future__ import annotations

from rocmfleet.host.probe.facts import has_systemd
from rocmfleet.host.reading import which
from rocmfleet.host.records import State, Trigger
from rocmfleet.host.store import state as store
from rocmfleet.host.system import boot_disk
from rocmfleet.host.system.commands import run

# Trigger.PACKAGES has no command: installing or removing packages settles it.
COMMANDS = {
    Trigger.LDCONFIG: ("ldconfig",),
    Trigger.DAEMON_RELOAD: ("systemctl", "daemon-reload"),
    Trigger.UPDATE_GRUB: ("update-grub",),
}


def note(state: State, trigger: Trigger) -> None:
    store.record(state, state["pending_triggers"], trigger)


def fire(state: State, trigger: Trigger) -> None:
    """Run a trigger's command, if the host has what it is for."""
    command = COMMANDS[trigger]
    if which(command[0]) and (trigger != Trigger.DAEMON_RELOAD or has_systemd()):
        run(*command, limit="slow")
    if trigger == Trigger.UPDATE_GRUB:
        boot_disk.settle()
    store.forget(state["pending_triggers"], trigger)
