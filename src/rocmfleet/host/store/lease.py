"""The lease by which one run holds a host from its change to its verdict, across logins and reboots.

It cannot stick: it runs out unless its holder keeps renewing it, and a run that can see that the holder's
process has ended takes it over at once. A run that has lost its lease can change nothing more.
"""

from __future__ import annotations

import json
import os
import time

from rocmfleet.host import paths
from rocmfleet.host.errors import RefusedError
from rocmfleet.host.probe.lease import holder
from rocmfleet.host.reading import read
from rocmfleet.host.records import Holder, LeaseRights
from rocmfleet.host.store import state as store
from rocmfleet.host.system import files
from rocmfleet.host.wire import peer

SECONDS = 60


def is_ours(token: str) -> bool:
    """Whether the lease is still the one that we took. It may have run out, if nobody has come since."""
    return json.dumps(token) in (read(paths.LEASE) or "")


def rival(rights: LeaseRights) -> Holder | None:
    other = holder()
    return other if other and other["token"] not in (rights["held"], rights["abandoned"]) else None


def require_held(token: str) -> None:
    if not is_ours(token):
        raise RefusedError(
            "Another run has taken this host over, so this one did nothing more to it.",
            "Run again when that one has finished.",
        )


def admit(rights: LeaseRights) -> None:
    """Let a change begin, or refuse it. The caller has the state's lock."""
    if rights["held"]:
        require_held(rights["held"])
        return
    other = rival(rights)
    if other:
        raise RefusedError(
            f"A roll-out by {other['who']} holds this host; nothing was done.",
            "Run again when it has finished.",
        )
    files.discard(paths.LEASE)  # A holder that was only stalled must not carry on after this change.


def renew(token: str, seconds: float = SECONDS) -> None:
    """Keep the lease for this long, and go on renewing it while this command reports its progress."""

    def extend() -> None:
        if peer.listening and is_ours(token):
            os.utime(paths.LEASE, (time.time(), time.time() + seconds))

    require_held(token)
    extend()
    peer.on_progress = extend


def take(taker: Holder, abandoned: str) -> Holder | None:
    """Take the lease, or answer with the run that holds it."""
    with store.locked():
        other = rival({"held": taker["token"], "abandoned": abandoned})
        if not other:
            files.write(paths.LEASE, json.dumps(taker).encode(), 0o600)
            renew(taker["token"])
        return other


def release(token: str) -> None:
    peer.on_progress = None
    if is_ours(token):
        files.discard(paths.LEASE)
