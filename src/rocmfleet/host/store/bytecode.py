"""Keeping this package compiled on a host. Compiling it anew is much of what Python spends on a probe."""

from __future__ import annotations

import contextlib
import marshal
import sys

from rocmfleet.host.system import files
from rocmfleet.host.wire import BYTECODE, peer


def keep() -> None:
    """Store each module's code beside its source, unless that is there already. `wire` reads it."""
    sources = peer.all_sources()
    if all(peer.compiled(name, source) for name, source in sources.items()):
        return
    peer.bytecode = {
        name: (source, marshal.dumps(compile(source, name, "exec"))) for name, source in sources.items()
    }
    with contextlib.suppress(OSError):  # A full disk only costs the next run its speed.
        files.write(BYTECODE, sys.version.encode() + b"\0" + marshal.dumps(peer.bytecode), 0o600)


def discard() -> None:
    peer.bytecode = {}
    files.discard(BYTECODE)
