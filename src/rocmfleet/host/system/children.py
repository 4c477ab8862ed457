"""Calling a function in a child process, so that it can drop root or hang without taking us along."""

from __future__ import annotations

import json
import os
import select
import signal
import time
from typing import Callable, NoReturn, TypeVar

from rocmfleet.host import errors
from rocmfleet.host.errors import HostError
from rocmfleet.host.wire import beat, peer

Answer = TypeVar("Answer")


def answer_and_exit(function: Callable[[], object], pipe: int) -> NoReturn:
    try:
        # A child that is stuck in the kernel must hold neither the host's lock nor the connection.
        peer.listening = False
        os.closerange(0, pipe)
        os.closerange(pipe + 1, 1024)
        try:
            outcome: dict[str, object] = {"answer": function()}
        except Exception as error:
            outcome = {"error": errors.as_record(error)}
        with open(pipe, "w") as stream:
            json.dump(outcome, stream)
    finally:
        os._exit(0)


def in_child(function: Callable[[], Answer], subject: str, seconds: float) -> Answer:
    """What `function` returns, which has to be JSON data. `subject` names it if it does not end in time."""
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        answer_and_exit(function, writer)
    os.close(writer)
    received, deadline = b"", time.monotonic() + seconds
    with open(reader, "rb", buffering=0) as stream:
        while time.monotonic() < deadline:
            beat()
            if select.select([stream], [], [], 1)[0]:
                chunk = stream.read(1 << 16)
                received += chunk
                if not chunk:
                    os.waitpid(child, 0)
                    break
        else:
            os.kill(child, signal.SIGKILL)
            received = b""
    if not received:
        raise HostError(f"{subject} did not answer in {seconds} s.", "Look for a mount that hangs.")
    outcome = json.loads(received)
    if "error" in outcome:
        raise errors.from_record(outcome["error"])
    answer: Answer = outcome["answer"]
    return answer
