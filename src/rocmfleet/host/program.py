"""A copy of this package on the host, for the two jobs that outlive a connection."""

from __future__ import annotations

import os
import sys

from rocmfleet.host import files
from rocmfleet.host.wire import peer

ENTRY = """\
import sys
from rocmfleet.host.wire import clean_environment, resolve
clean_environment()
resolve(sys.argv[1])(*sys.argv[2:])
"""


def install(folder: str) -> list[str]:
    """Answer with the command that runs it; a function's name and its arguments go after that."""
    os.makedirs(folder + "/rocmfleet/host", 0o700, exist_ok=True)
    for name, source in peer.all_sources().items():
        path = name.replace(".", "/") + ("/__init__.py" if name.count(".") < 2 else ".py")
        files.write(f"{folder}/{path}", source.encode(), 0o600)
    files.write(folder + "/__main__.py", ENTRY.encode(), 0o600)
    return [sys.executable, "-IBS", folder]
