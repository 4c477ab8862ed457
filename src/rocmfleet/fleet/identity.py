"""Who and what this run is, as the hosts are told, and which machines it has met."""

import getpass
import os
import socket
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rocmfleet.fleet.workspace import checkout
from rocmfleet.fleet.workspace.ledger import Ledger
from rocmfleet.host.errors import RefusedError
from rocmfleet.host.probe import boot
from rocmfleet.host.reading import link
from rocmfleet.host.records import Author, Holder, RunStamp, State
from rocmfleet.host.system import ancestry
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.problems import InputError
from rocmfleet.rollout.positions import Position, Standing
from rocmfleet.rollout.targets import group_of


def new_token() -> str:
    return os.urandom(12).hex()


def this_machine() -> str:
    """Two processes that give the same answer mean the same process by the same id."""
    return f"{socket.gethostname()} {boot.boot_id()} {link('/proc/self/ns/pid')}"


def is_gone(holder: Holder) -> bool:
    """Whether the run that holds a lease is known to have ended. Only this machine's /proc can show that."""
    if holder["machine"] != this_machine() or not boot.boot_id():
        return False
    return ancestry.status(str(holder["pid"])).has_ended


@dataclass
class RunIdentity:
    """What all the sessions of one command share."""

    root: Path
    message: str = ""
    stamp: RunStamp = field(default_factory=lambda: RunStamp(id=new_token(), time=time.time()))
    ledger: Ledger | None = None
    profiles: dict[str, str] = field(default_factory=dict)
    """The digest of the profile of each host that the run is for."""
    has_changed_a_host: bool = False
    names_by_boot: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    namesakes: dict[str, set[str]] = field(default_factory=dict)

    @cached_property
    def who(self) -> str:
        return f"{os.environ.get('SUDO_USER') or getpass.getuser()}@{socket.gethostname()}"

    @cached_property
    def holder(self) -> Holder:
        return {"token": new_token(), "who": self.who, "machine": this_machine(), "pid": os.getpid()}

    def author(self) -> Author:
        commit, has_edits = checkout.head(self.root), checkout.has_edits(self.root)
        return {"who": self.who, "commit": commit, "has_edits": has_edits, "message": self.message}

    def before_new_generation(self, host: str, state: State) -> None:
        """Note the run in the ledger, for `rollback`. One that only finishes the last run takes its id."""
        if not self.ledger:
            return
        with suppress(InputError), self.ledger.editing():  # The hosts record the run too.
            last = self.ledger.last_run
            if last and not self.has_changed_a_host and self.ledger.is_finishing(host, state, self.profiles):
                self.stamp["id"] = last.id
            self.has_changed_a_host = True
            self.ledger.note_change(self.stamp, host, self.profiles)

    def before_rollback(self, host: str, snapshot: Snapshot) -> None:
        """Note what is taken off a host by hand, so that no roll-out passes it on while the host is off."""
        if self.ledger:
            with suppress(InputError), self.ledger.editing():
                group = group_of(snapshot.gpus, snapshot.applied)
                self.ledger.positions[host] = Position(Standing.UNDONE, group, profile="")

    def meet(self, name: str, boot_id: str) -> None:
        """Note which machine answers to a name. Cloned disks share a machine id, but never a boot id."""
        names = self.names_by_boot[boot_id]
        names.add(name)
        if boot_id and len(names) > 1:
            self.namesakes |= dict.fromkeys(names, names)

    def namesake_error(self, name: str) -> RefusedError | None:
        """The refusal for a host that this run has also met under another name."""
        if name not in self.namesakes:
            return None
        names = " and ".join(sorted(self.namesakes[name]))
        return RefusedError(f"{names} are one machine.", "Keep one name for it in the inventory.")
