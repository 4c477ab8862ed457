"""The host's end of the link: answer calls on standard input until it closes.

Calls come from the control machine, which is trusted, in marshal format. Answers go back as
frames of plain bytes: a tag, a length and the body. An answer is a flat map of text to text.
"""

from __future__ import annotations

import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, BinaryIO

ANSWER, ERROR, PROGRESS, DATA = b"A", b"E", b"P", b"D"
NEED_CODE, NEED_FILE, NEED_LOGIN = b"C", b"F", b"L"
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
BEAT_SECONDS = 5
# How long a host waits to hear that a fresh login worked, before it takes silence for a no.
LOGIN_PROOF_SECONDS = 180


class HostError(Exception):
    """One host's trouble. `state` is what the report calls that host."""

    def __init__(self, message: str, hint: str = "", state: str = "failed") -> None:
        super().__init__(message)
        self.message, self.hint, self.state = message, hint, state


class Peer:
    """The control machine, for as long as it listens."""

    def __init__(self) -> None:
        self.listening = False
        self.last_heard = 0.0
        self.sources: dict[str, str] = {}

    def send(self, tag: bytes, body: bytes = b"") -> None:
        self.last_heard = time.monotonic()
        frame = memoryview(tag + len(body).to_bytes(4, "big") + body)
        try:
            while frame and self.listening:
                frame = frame[os.write(1, frame) :]
        except OSError:
            # A change that has begun is finished, whoever is left to hear of it.
            self.listening = False

    def receive(self) -> Any:
        return marshal.load(sys.stdin.buffer)

    def all_sources(self) -> dict[str, str]:
        if __package__ + ".files" not in self.sources:
            self.send(NEED_CODE)
            self.sources.update(self.receive())
        return self.sources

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
        exec(compile(source, name, "exec"), module.__dict__)


peer = Peer()


def pack(fields: dict[str, str]) -> bytes:
    parts = [part.replace("\0", "\ufffd") for pair in fields.items() for part in pair]
    return "\0".join(parts).encode(errors="surrogatepass")  # A name that is not UTF-8 arrives with U+FFFD.


def progress(text: str) -> None:
    peer.send(PROGRESS, text.encode(errors="replace"))


def beat() -> None:
    """Show the control machine that slow work is still going."""
    if time.monotonic() - peer.last_heard > BEAT_SECONDS:
        peer.send(PROGRESS)


def fetch(name: str, sink: BinaryIO) -> None:
    """Have the control machine stream the file that it offered as `name`."""
    peer.send(NEED_FILE, name.encode())
    try:
        for chunk in iter(peer.receive, b""):
            sink.write(chunk)
    except EOFError:
        raise HostError("The upload was cut off.") from None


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


def resolve(name: str) -> Any:
    """The function that `module.function` names in this package."""
    module, _, function = name.partition(".")
    return getattr(__import__(__package__ + "." + module, fromlist=[function]), function)


def explain(error: Exception) -> HostError:
    if isinstance(error, HostError):
        return error
    if isinstance(error, OSError) and error.strerror:
        where = error.filename or "The host"
        return HostError(f"{where}: {error.strerror}.", "Mend that on the host, then run again.")
    return HostError(f"Unexpected {error!r} on the host.", "Please report this as a bug.")


def only_root_writes(path: str) -> bool:
    """Whether root owns a file or folder, and neither its mode nor an ACL lets anyone else write to it."""
    info = os.stat(path)
    if info.st_uid or info.st_mode & 0o002:
        return False
    if not info.st_mode & 0o020:
        return True
    # With an ACL, the group's bits are the mask of what it grants to others.
    return not info.st_gid and "system.posix_acl_access" not in os.listxattr(path)


def clean_environment() -> None:
    """Older Debian lets the group staff write to /usr/local; root runs nothing from there then."""
    folders = [one for one in SEARCH_PATH.split(":") if os.path.isdir(one)]
    trusted = [one for one in folders if only_root_writes(one) and only_root_writes(one + "/..")]
    os.environ.clear()
    os.environ.update(PATH=":".join(trusted), LC_ALL="C", HOME="/root", DEBIAN_FRONTEND="noninteractive")
    os.umask(0o022)
    os.chdir("/")


def serve(sources: dict[str, str]) -> None:
    peer.sources, peer.listening = sources, True
    sys.meta_path.insert(0, peer)
    clean_environment()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Both streams reach the control machine as one.
    while peer.listening:
        try:
            name, arguments = peer.receive()
        except (EOFError, OSError):
            break
        try:
            peer.send(ANSWER, pack(resolve(name)(**arguments)))
        except Exception as error:
            peer.send(ERROR, pack(vars(explain(error))))
            break  # Part of an upload may still be on its way.
    os._exit(0)
