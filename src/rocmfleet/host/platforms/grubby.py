"""Boot entries that grubby keeps, as on Fedora and RHEL."""

from __future__ import annotations

import shlex

from rocmfleet.host.platforms.bootloader import BootLoader
from rocmfleet.host.records import State
from rocmfleet.host.store import state as store
from rocmfleet.host.system.commands import run


class Grubby(BootLoader):
    has_argument_tool = True

    def entries(self) -> list[list[str]]:
        lines = run("grubby", "--info=ALL").splitlines()
        quoted = (line[len("args=") :] for line in lines if line.startswith("args="))
        return [shlex.split(text or "''")[0].split() for text in quoted]

    def set_arguments(self, state: State, wanted: list[str]) -> None:
        """grubby replaces an argument of the same name, so the one that it displaces is noted."""
        displaced = state["kernel_args"]
        for argument in [argument for argument in displaced if argument not in wanted]:
            run("grubby", "--update-kernel=ALL", "--remove-args=" + argument)
            if displaced[argument]:
                run("grubby", "--update-kernel=ALL", "--args=" + " ".join(displaced[argument]))
            del displaced[argument]
        present = dict.fromkeys(argument for entry in self.entries() for argument in entry)
        for argument in wanted:
            name = argument.partition("=")[0]
            displaced.setdefault(argument, [other for other in present if other.partition("=")[0] == name])
        store.save(state)
        if wanted:
            run("grubby", "--update-kernel=ALL", "--args=" + " ".join(wanted))
