"""One command on a host: a Python interpreter that takes its code and its calls on standard input."""

import marshal
import os
import re
import shlex
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from gevent import socket, subprocess
from paramiko import SSHException

from rocmfleet.host import wire
from rocmfleet.host.wire import HostError

SILENCE_SECONDS = 60
MAX_FRAME = 32 << 20
MAX_GREETING = 1 << 20
CHUNK = 256 << 10
MARSHAL_FORMAT = 4
OLDEST_PYTHON = (3, 8)
WIRE = "rocmfleet.host.wire"
PROBE_MODULES = ("wire", "paths", "reading", "configuration", "manifests", "probe")
FOR_THE_PROBE = ("rocmfleet", "rocmfleet.host", *(f"rocmfleet.host.{name}" for name in PROBE_MODULES))
BOOTSTRAP = (
    'import sys,marshal;print("rocmfleet-ready",*sys.version_info[:2],flush=True);'
    f's=marshal.load(sys.stdin.buffer);n="{WIRE}";m=sys.modules[n]=type(sys)(n);'
    'm.__package__="rocmfleet.host";exec(s[n],vars(m));m.serve(s)'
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


class Sink(Protocol):
    """Takes the data that a host sends besides its answer."""

    def write(self, data: bytes, /) -> object: ...


class LinkLostError(HostError):
    def __init__(self, what: str) -> None:
        super().__init__(
            what,
            "A change that had begun runs to its end on the host. Run again to see where it stands.",
            "unreachable",
        )


@cache
def sources() -> dict[str, str]:
    modules = {
        f"rocmfleet.host.{path.stem}": path.read_text()
        for path in Path(wire.__file__).parent.glob("[a-z]*.py")
    }
    return {"rocmfleet": "", "rocmfleet.host": "", **modules}


def encode(value: object) -> bytes:
    return marshal.dumps(value, MARSHAL_FORMAT)  # type: ignore[arg-type]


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


def unpack(body: bytes) -> dict[str, str]:
    parts = body.decode(errors="replace").split("\0")
    return dict(zip(parts[::2], parts[1::2], strict=False))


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
                raise HostError(
                    f"Python did not start as root:\n{said}",
                    "Hosts need sudo (or a root login) and Python 3.8 or later; "
                    "`host_python` in the host's data names it.",
                )
        if (version := (int(ready[1]), int(ready[2]))) < OLDEST_PYTHON:
            raise HostError(
                f"The host has Python {version[0]}.{version[1]}.",
                "Install 3.8 or later, and name it as `host_python` in the host's data.",
                "refused",
            )
        self.buffer = self.buffer[ready.end() :]
        self.unsent = encode({name: sources()[name] for name in FOR_THE_PROBE})

    def take(self, size: int) -> bytes:
        while len(self.buffer) < size:
            if not self.receive():
                raise LinkLostError("The connection was lost.")
        data = bytes(self.buffer[:size])
        del self.buffer[:size]
        return data

    def upload(self, path: Path) -> None:
        with path.open("rb") as file:
            while (chunk := file.read(CHUNK)) and self.send(encode(chunk)):
                pass
        self.send(encode(b""))

    def call(
        self,
        function: str,
        arguments: Mapping[str, Any],
        progress: Callable[[str], None],
        offered: Mapping[str, Path],
        try_login: Callable[[], str],
        sink: Sink | None = None,
    ) -> dict[str, str]:
        self.send(self.unsent + encode((function, dict(arguments))))
        self.unsent = b""
        while True:
            header = self.take(5)
            tag, size = header[:1], int.from_bytes(header[1:], "big")
            if size > MAX_FRAME:
                raise HostError(
                    f"The host's answer is garbled, or over {MAX_FRAME >> 20} MiB.",
                    "Look for a huge file in /etc/modprobe.d, "
                    "or a login script that prints in the background.",
                )
            body = self.take(size)
            text = body.decode(errors="replace") if tag in (wire.PROGRESS, wire.NEED_FILE) else ""
            if tag == wire.ANSWER:
                return unpack(body)
            if tag == wire.ERROR:
                error = unpack(body)
                state = error.get("state", "")
                raise HostError(
                    error.get("message", ""),
                    error.get("hint", ""),
                    state if state in ("refused", "deferred") else "failed",
                )
            if tag == wire.NEED_CODE:
                self.send(encode(sources()))
            elif tag == wire.NEED_FILE and text in offered:
                self.upload(offered[text])
            elif tag == wire.NEED_LOGIN:
                self.send(encode(try_login()))
            elif tag == wire.DATA and sink:
                sink.write(body)
            elif tag != wire.PROGRESS:
                raise HostError(
                    "The host's answer is garbled.", "Look for a login script that prints in the background."
                )
            elif text:
                progress(text)

    def close(self) -> None:
        try:
            self.channel.close()
        except TRANSPORT_ERRORS:
            return
