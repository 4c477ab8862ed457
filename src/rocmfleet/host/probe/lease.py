"""Which run holds this host, if one does."""

from __future__ import annotations

import os
import time

from rocmfleet.host import paths
from rocmfleet.host.reading import read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.records import Holder

# A lease that was renewed further in the future than this is from before the clock was set back.
CLOCK_SLACK_SECONDS = 60


def holder() -> Holder | None:
    """The run that holds the lease. The file's time of modification is when the lease runs out."""
    try:
        info = os.stat(paths.LEASE)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not info.st_ctime - CLOCK_SLACK_SECONDS < time.time() < info.st_mtime:
        return None
    import json

    try:
        found: Holder = json.loads(read(paths.LEASE) or "")
    except ValueError:  # It has just been given back.
        return None
    return found
