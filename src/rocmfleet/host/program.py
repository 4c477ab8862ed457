"""A copy of this package on the host, for the two jobs that outlive a connection."""

from __future__ import annotations

import io
import os
import sys
import zipfile

from rocmfleet.host import files
from rocmfleet.host.wire import peer

ARCHIVE = "rocmfleet.zip"
ENTRY = f"""\
import sys
sys.path[0] += "/{ARCHIVE}"
from rocmfleet.host.wire import clean_environment, resolve
clean_environment()
resolve(sys.argv[1])(*sys.argv[2:])
"""


def install(folder: str) -> list[str]:
    """Answer with the command that runs it; a function's name and its arguments go after that.

    It is one zip file, so that a crash cannot leave a mixture of two releases.
    """
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, source in peer.all_sources().items():
            archive.writestr(
                name.replace(".", "/") + ("/__init__.py" if name.count(".") < 2 else ".py"), source
            )
    os.makedirs(folder, 0o700, exist_ok=True)
    files.write(f"{folder}/{ARCHIVE}", packed.getvalue(), 0o600)
    files.write(folder + "/__main__.py", ENTRY.encode(), 0o600)
    return [sys.executable, "-IBS", folder]
