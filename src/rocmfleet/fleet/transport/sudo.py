"""The sudo password: asked for at most once a run, and only ever sent on standard input."""

import getpass
import os
import sys
import termios
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

import gevent
from gevent.lock import RLock

from rocmfleet.host.errors import HostError

VARIABLE = "ROCMFLEET_SUDO_PASSWORD"


@contextmanager
def terminal_restored() -> Iterator[None]:
    """Ctrl-C reaches the main thread, so getpass has no chance to turn the echo back on."""
    with ExitStack() as undo:
        with suppress(OSError, termios.error):
            terminal = undo.enter_context(open("/dev/tty"))
            undo.callback(termios.tcsetattr, terminal, termios.TCSANOW, termios.tcgetattr(terminal))
        yield


def read_password() -> str:
    with warnings.catch_warnings(), suppress(EOFError):
        warnings.simplefilter("ignore", getpass.GetPassWarning)
        return getpass.getpass("sudo password: ")
    return ""


class Prompt:
    def __init__(self) -> None:
        self.password = os.environ.pop(VARIABLE, None)
        self.lock = RLock()
        self.quiet: Callable[[], AbstractContextManager[object]] = nullcontext
        """Keeps a live display from drawing over the question."""

    def ask(self) -> str:
        with self.lock:
            if self.password is None:
                self.password = ""
                if sys.stdin.isatty():
                    with self.quiet(), terminal_restored():
                        # In a thread, so that the other hosts' connections do not time out.
                        self.password = gevent.get_hub().threadpool.apply(read_password)
        if not self.password:
            raise HostError(
                "sudo wants a password, and none was given.", f"Run this on a terminal, or set {VARIABLE}."
            )
        return self.password


prompt = Prompt()
