"""Progress on standard error: a live table on a terminal, plain lines in a log."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rocmfleet.text import plain

# A run that is over sooner is not worth the time that it takes to load and draw a table.
SHOWN_AFTER_SECONDS = 0.7
REDRAW_SECONDS = 0.2
MAX_ROWS = 20


def print_timed(text: str) -> None:
    """A log that has filled up is no reason to stop halfway through a host."""
    with suppress(OSError):
        os.write(2, f"{time.strftime('%H:%M:%S')} {plain(text)}\n".encode())


class Progress:
    def __init__(self, hosts: int, *, verbose: bool) -> None:
        self.hosts, self.verbose, self.on_terminal = hosts, verbose, sys.stderr.isatty()
        self.stages: dict[str, tuple[str, float]] = {}
        self.finished: set[str] = set()
        self.live: Any = None
        self.paused = False

    def log(self, text: str) -> None:
        if self.verbose and not self.on_terminal:
            print_timed(text)

    def stage(self, host: str, text: str) -> None:
        if self.stages.get(host, ("",))[0] != text:
            self.stages[host] = text, time.monotonic()
            self.log(f"{host}: {text}")

    def done(self, host: str, status: str) -> None:
        self.stages.pop(host, None)
        self.finished.add(host)
        self.log(f"{host}: {status}")

    def announce(self, text: str) -> None:
        with self.pause():
            print_timed(text)

    def draw(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 2))
        for host, (stage, since) in list(self.stages.items())[:MAX_ROWS]:
            doing = Text(plain(stage).replace("\n", " "), no_wrap=True, overflow="ellipsis")
            table.add_row(Text(plain(host), "bold"), f"{time.monotonic() - since:3.0f} s", doing)
        table.add_row("", "", Text(f"{len(self.finished)} of {self.hosts} done", "dim"))
        if not self.live:
            self.live = Live(
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self.live.start()
        self.live.update(table, refresh=True)

    def keep_drawing(self) -> None:
        time.sleep(SHOWN_AFTER_SECONDS)
        while self.on_terminal:
            if not self.paused:
                self.draw()
            time.sleep(REDRAW_SECONDS)

    def clear(self) -> None:
        if self.live:
            self.live.stop()
        self.live = None

    @contextmanager
    def pause(self) -> Iterator[None]:
        self.clear()
        self.paused = True
        try:
            yield
        finally:
            self.paused = False
