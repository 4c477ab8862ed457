"""One command on a host: a Python interpreter that takes its code and its calls on standard input."""

import json
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from gevent import socket, subprocess
from paramiko import SSHException

from rocmfleet.host import errors, server, wire
from rocmfleet.host.errors import HostError, RefusedError, UnreachableError
from rocmfleet.host.probe import records
from rocmfleet.host.records import Call, Event

SILENCE_SECONDS = 60
MAX_FRAME = 32 << 20
MAX_GREETING = 1 << 20
CHUNK = 256 << 10
OLDEST_PYTHON = (3, 8)
WIRE = wire.__name__
# What a converged host loads. It asks for the rest if it needs any.
PROBE_FILES = ("__init__.py", "server.py", "errors.py", "paths.py", "reading.py", "probe/*.py")
BOOTSTRAP = (
    'import sys;print("rocmfleet-ready",*sys.version_info[:2],flush=True);'
    f'i=sys.stdin.buffer;m=sys.modules["{WIRE}"]=type(sys)("{WIRE}");'
    "exec(i.read(int(i.readline())),vars(m));m.start()"
)
# Root is about to run an interpreter that is not the system's, such as one in a shared conda folder.
INTERPRETER_GUARD = r"""
path=$(command -v "$1") && real=$(readlink -f "$path") || exec "$@"
open="( ! -user root -o -perm -002 -o -perm -020 ! -group root )"
found=$(
  for part in "$path" "$real"; do
    while [ -n "${part#/}" ]; do find -H "$part" -maxdepth 0 $open; part=${part%/*}; done
  done
  find -H "${real%/*/*}"/lib*/python3* -name '*-packages' -prune -o ! -type l $open -print -quit 2>/dev/null
)
[ -z "$found" ] && exec "$@"
echo "$found" | sed 's/$/ can be written by a user other than root, so root does not run it./;q'
"""
READY = re.compile(rb"rocmfleet-ready ([0-9]+) ([0-9]+)\n")
# sudo prints one %, so a shell that echoes the command is not taken for the prompt.
PROMPT, PROMPTED = "rocmfleet%%password", b"rocmfleet%password"
TRANSPORT_ERRORS = (OSError, EOFError, SSHException)


class Channel(Protocol):
    def recv(self, size: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...
    def settimeout(self, seconds: float, /) -> None: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class Transfer:
    """What may pass in either direction during one call, besides its answer."""

    offered: Mapping[str, Path] = field(default_factory=dict)
    """The files that the host may fetch, by checksum."""
    on_event: Callable[[Event], object] | None = None
    on_bytes: Callable[[bytes], object] | None = None


class LinkLostError(UnreachableError):
    def __init__(self, what: str) -> None:
        super().__init__(
            what, "A change that had begun runs to its end on the host. Run again to see where it stands."
        )


def garbled() -> HostError:
    return HostError(
        "The host's answer is garbled.", "Look for a login script that prints in the background."
    )


def message(value: object) -> bytes:
    return wire.frame(wire.MESSAGE, json.dumps(value).encode())


def sources(*patterns: str) -> dict[str, str]:
    """The text of the modules of `rocmfleet.host` whose files match, by their names."""
    root, modules = Path(wire.__file__).parent, {"rocmfleet": ""}
    for path in (path for pattern in patterns for path in root.glob(pattern)):
        dotted = ".".join(path.relative_to(root).with_suffix("").parts)
        modules[(server.PACKAGE + dotted).removesuffix(".__init__")] = path.read_text()
    return modules


@cache
def opening() -> bytes:
    """What a host gets first: its end of the link, and the probe."""
    source, modules = Path(wire.__file__).read_bytes(), sources(*PROBE_FILES)
    del modules[records.__name__]  # It is for the type checker.
    return b"%d\n%b%b" % (len(source), source, message(modules))


@cache
def all_code() -> bytes:
    return message(sources("**/*.py"))


def command(python: str, *, as_root: bool, is_root: bool) -> str:
    """The command line that starts the host's end of the link. `is_root` is said of the login."""
    words = [python, "-IS", "-c", BOOTSTRAP]
    if as_root and not re.fullmatch(r"/usr/(bin|libexec)/[\w.-]+", python):
        words = ["/bin/sh", "-c", INTERPRETER_GUARD, "sh", *words]
    return shlex.join(["sudo", "-S", "-p", PROMPT, *words] if as_root and not is_root else words)


def local_channel(line: str) -> Channel:
    ours, theirs = socket.socketpair()
    with theirs:
        subprocess.Popen(
            shlex.split(line),
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: os.set_blocking(0, True),
        )
    channel: Channel = ours
    return channel


class Link:
    def __init__(self, channel: Channel) -> None:
        self.channel, self.buffer, self.unsent = channel, bytearray(), b""
        channel.settimeout(SILENCE_SECONDS)

    def receive(self) -> bool:
        try:
            data = self.channel.recv(1 << 20)
        except TimeoutError:
            raise LinkLostError("The host stopped answering.") from None
        except TRANSPORT_ERRORS:
            return False
        self.buffer += data
        return bool(data)

    def send(self, data: bytes) -> bool:
        """A failure is left for the next read to explain: the host may have said why."""
        try:
            self.channel.sendall(data)
        except TRANSPORT_ERRORS:
            return False
        return True

    def greet(self, password: Callable[[], str]) -> None:
        """Pass over whatever the login shell prints. A wrong password is tried once, not thrice."""
        answered = False
        while not (ready := READY.search(self.buffer)):
            if PROMPTED in self.buffer:
                if answered:
                    raise HostError("sudo did not accept the password.", "Check it, then run again.")
                self.buffer.clear()
                answered = True
                self.send(password().encode() + b"\n")
            elif len(self.buffer) > MAX_GREETING or not self.receive():
                said = "\n".join(self.buffer[-1000:].decode(errors="replace").strip().splitlines()[-3:])
                if not said:
                    raise LinkLostError("The connection closed.")
                if "must have a tty" in said:
                    raise RefusedError(
                        "sudo is set to `requiretty`, and rocmfleet's command has no terminal.",
                        "Add `Defaults:USER !requiretty` to sudoers for the user that it logs in as.",
                    )
                raise HostError(
                    f"Python did not start as root:\n{said}",
                    "Hosts need sudo (or a root login) and Python 3.8 or later; "
                    "`host_python` in the host's data names it.",
                )
        if (version := (int(ready[1]), int(ready[2]))) < OLDEST_PYTHON:
            raise RefusedError(
                f"The host has Python {version[0]}.{version[1]}.",
                "Install 3.8 or later, and name it as `host_python` in the host's data.",
            )
        self.buffer = self.buffer[ready.end() :]
        self.unsent = opening()

    def take(self, size: int) -> bytes:
        while len(self.buffer) < size:
            if not self.receive():
                raise LinkLostError("The connection was lost.")
        data = bytes(self.buffer[:size])
        del self.buffer[:size]
        return data

    def upload(self, path: Path) -> None:
        with path.open("rb") as file:
            while (chunk := file.read(CHUNK)) and self.send(wire.frame(wire.BYTES, chunk)):
                pass
        self.send(wire.frame(wire.BYTES, b""))

    def next_frame(self) -> tuple[bytes, Any]:
        """The tag of the host's next frame, and its body: bytes of a file, or else decoded JSON."""
        header = self.take(5)
        tag, size = header[:1], int.from_bytes(header[1:], "big")
        if size > MAX_FRAME:
            raise HostError(
                f"The host's answer is garbled, or over {MAX_FRAME >> 20} MiB.",
                "Look for a huge file in /etc/modprobe.d, or a login script that prints in the background.",
            )
        body = self.take(size)
        try:
            return tag, body if tag == wire.BYTES else json.loads(body)
        except ValueError:
            raise garbled() from None

    def call(
        self, call: Call, transfer: Transfer, progress: Callable[[str], None], try_login: Callable[[], str]
    ) -> Any:
        """Send a call, and serve the host's requests until it answers."""
        self.send(self.unsent + message(call))
        self.unsent = b""
        while True:
            tag, body = self.next_frame()
            if tag == wire.ANSWER:
                return body
            if tag == wire.ERROR:
                raise errors.from_record(body)
            if tag == wire.PROGRESS:
                if body:
                    progress(body)
            elif tag == wire.NEED_CODE:
                self.send(all_code())
            elif tag == wire.NEED_FILE and body in transfer.offered:
                self.upload(transfer.offered[body])
            elif tag == wire.NEED_LOGIN:
                self.send(message(try_login()))
            elif tag == wire.EVENT and transfer.on_event:
                transfer.on_event(body)
            elif tag == wire.BYTES and transfer.on_bytes:
                transfer.on_bytes(body)
            else:
                raise garbled()

    def close(self) -> None:
        try:
            self.channel.close()
        except TRANSPORT_ERRORS:
            return
