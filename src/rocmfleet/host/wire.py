"""The host's end of the link. It is the first code to arrive, and it imports the rest over the link.

Both ends send frames: a tag, a length and a body. A body is JSON, except for the bytes of a file.
"""

from __future__ import annotations

import _json  # The json package itself would add a third to what a converged host spends.
import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import IO, Any, Callable

# From the host.
ANSWER, ERROR, PROGRESS, EVENT = b"A", b"E", b"P", b"V"
NEED_CODE, NEED_FILE, NEED_LOGIN = b"C", b"F", b"L"
# From the control machine: a call, or what the host has asked for.
MESSAGE = b"M"
# From either: a piece of a file. An empty one ends an upload.
BYTES = b"B"
BEAT_SECONDS = 5
# How long a host waits to hear that a fresh login worked, before it takes silence for a no.
LOGIN_PROOF_SECONDS = 180
# In `paths.STATE_DIR`, which cannot be imported yet.
BYTECODE = "/var/lib/rocmfleet/bytecode"


class Decoding:
    """The settings that `json.loads` has by default."""

    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


def encode(value: object) -> bytes:
    encoder = _json.make_encoder(
        None, list, _json.encode_basestring_ascii, None, ":", ",", False, False, True
    )
    return "".join(encoder(value, 0)).encode()


def decode(body: bytes) -> Any:
    settings: Any = Decoding
    return _json.make_scanner(settings)(body.decode(), 0)[0]


def frame(tag: bytes, body: bytes) -> bytes:
    return tag + len(body).to_bytes(4, "big") + body


def stored_bytecode() -> dict[str, tuple[str, bytes]]:
    """The source and the code of each module, if this Python stored them where root alone can write."""
    path = BYTECODE
    try:
        while path != "/":
            info = os.lstat(path)
            if info.st_uid or info.st_mode & 0o022:
                return {}
            path = os.path.dirname(path)
        with open(BYTECODE, "rb") as file:
            version, _, modules = file.read().partition(b"\0")
        return dict(marshal.loads(modules)) if version == sys.version.encode() else {}
    except (OSError, EOFError, ValueError, TypeError):
        return {}


class Peer:
    """The control machine, for as long as it listens."""

    def __init__(self) -> None:
        self.listening = False
        self.last_heard = 0.0
        self.sources: dict[str, str] = {}
        self.has_all_sources = False
        self.bytecode: dict[str, tuple[str, bytes]] = {}
        self.on_progress: Callable[[], None] | None = None

    def send_bytes(self, tag: bytes, body: bytes) -> None:
        self.last_heard = time.monotonic()
        unsent = memoryview(frame(tag, body))
        try:
            while unsent and self.listening:
                unsent = unsent[os.write(1, unsent) :]
        except OSError:
            # A change that has begun is finished, whoever is left to hear of it.
            self.listening = False

    def send(self, tag: bytes, value: object = None) -> None:
        self.send_bytes(tag, encode(value))

    def receive_bytes(self) -> bytes:
        header = sys.stdin.buffer.read(5)
        size = int.from_bytes(header[1:], "big")
        body = sys.stdin.buffer.read(size)
        if len(header) < 5 or len(body) < size:
            raise EOFError
        return body

    def receive(self) -> Any:
        return decode(self.receive_bytes())

    def all_sources(self) -> dict[str, str]:
        """The text of every module of this package. At first only the probe's are here."""
        if not self.has_all_sources:
            self.send(NEED_CODE)
            self.sources.update(self.receive())
            self.has_all_sources = True
        return self.sources

    def compiled(self, name: str, source: str) -> bytes | None:
        """A module's stored code, if it was compiled from exactly this source."""
        stored_source, code = self.bytecode.get(name, (None, None))
        return code if stored_source == source else None

    # The import system's finder and loader, for modules that come over the link.
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name.partition(".")[0] != "rocmfleet":
            return None
        spec: ModuleSpec = sys.modules["_frozen_importlib"].ModuleSpec(name, self, is_package=True)
        return spec

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        source = self.sources[name] if name in self.sources else self.all_sources()[name]
        code = self.compiled(name, source)
        exec(marshal.loads(code) if code else source, module.__dict__)


peer = Peer()


def progress(text: str) -> None:
    peer.send(PROGRESS, text)
    if peer.on_progress:
        peer.on_progress()


def beat() -> None:
    """Show the control machine that slow work is still going."""
    if time.monotonic() - peer.last_heard > BEAT_SECONDS:
        progress("")


def fetch(checksum: str, sink: IO[bytes]) -> None:
    """Have the control machine stream the file with this checksum. Raises EOFError if it is cut off."""
    peer.send(NEED_FILE, checksum)
    for chunk in iter(peer.receive_bytes, b""):
        sink.write(chunk)


def try_login() -> str:
    """Have the control machine log in over a fresh connection. Answer with what went wrong, if anything."""
    import select

    peer.send(NEED_LOGIN)
    try:
        if peer.listening and select.select([0], [], [], LOGIN_PROOF_SECONDS)[0]:
            return str(peer.receive())
    except (EOFError, OSError):
        pass
    return "the control machine went away before it had tried one."


def start() -> None:
    """What the command line calls: take the first modules, and hand over to the server."""
    peer.sources, peer.listening = peer.receive(), True
    peer.bytecode = stored_bytecode()
    sys.meta_path.insert(0, peer)
    from rocmfleet.host import server

    server.serve()
