"""A copy of this package on the host, for the two jobs that outlive a connection."""

from __future__ import annotations

import io
import os
import sys
import zipfile
from typing import Callable

from rocmfleet.host.system import files
from rocmfleet.host.wire import peer

ARCHIVE = "rocmfleet.zip"
ENTRY = """\
import sys
sys.path[0] += "/{archive}"
from rocmfleet.host.server import clean_environment
from {module} import {function}
clean_environment()
{function}()
"""


def install(folder: str, main: Callable[[], None]) -> list[str]:
    """Install a program that calls `main`, and answer with the command that runs it.

    The package is one zip file, so that a crash cannot leave a mixture of two releases.
    """
    sources, packed = peer.all_sources(), io.BytesIO()
    packages = {name.rpartition(".")[0] for name in sources}
    with zipfile.ZipFile(packed, "w") as archive:
        for name, source in sources.items():
            archive.writestr(name.replace(".", "/") + ("/__init__.py" if name in packages else ".py"), source)
    os.makedirs(folder, 0o700, exist_ok=True)
    files.write(f"{folder}/{ARCHIVE}", packed.getvalue(), 0o600)
    entry = ENTRY.format(archive=ARCHIVE, module=main.__module__, function=main.__name__)
    files.write(folder + "/__main__.py", entry.encode(), 0o600)
    return [sys.executable, "-IBS", folder]
