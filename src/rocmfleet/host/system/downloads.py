"""Downloading to the host."""

from __future__ import annotations

import shutil
from typing import IO

SECONDS = 30


def save(url: str, sink: IO[bytes]) -> None:
    # Here, since it loads OpenSSL and few changes download anything.
    from urllib.request import urlopen

    with urlopen(url, timeout=SECONDS) as response:
        shutil.copyfileobj(response, sink)
