"""Downloading to the host."""

from __future__ import annotations

import shutil
from typing import IO

SECONDS = 30


def save(url: str, sink: IO[bytes], proxy: str = "") -> None:
    """Fetch through `proxy`, or with none as the environment says."""
    # Here, since it loads OpenSSL and few changes download anything.
    from urllib.request import ProxyHandler, build_opener

    handlers = [ProxyHandler({url.partition(":")[0]: proxy})] if proxy else []
    with build_opener(*handlers).open(url, timeout=SECONDS) as response:
        shutil.copyfileobj(response, sink)
