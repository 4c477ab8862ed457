"""The standard streams and output files, which may be closed, full or in another encoding."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class OutputError(Exception):
    """A result could not be written. Unlike bad input, it can strike after hosts were changed."""


def prepare() -> None:
    """Stand /dev/null in for a closed stream, and escape what a stream's encoding lacks."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r"))
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def silence(descriptor: int) -> None:
    """Let what is still buffered for a broken stream go nowhere, or Python would complain as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


@contextmanager
def writing_to(descriptor: int) -> Iterator[None]:
    """Report a failed write to standard output (1) or standard error (2)."""
    try:
        yield
    except OSError as error:
        silence(descriptor)
        name = "Standard output" if descriptor == 1 else "Standard error"
        raise OutputError(f"{name} cannot be written: {error.strerror}.") from None
