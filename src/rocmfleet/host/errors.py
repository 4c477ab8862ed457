"""One host's trouble. The class of an error says what the report calls that host."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.records import ErrorRecord


class HostError(Exception):
    """Something failed. `hint` says what to do about it."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message, self.hint = message, hint


class RefusedError(HostError):
    """The work was declined, and would be again until somebody changes something."""


class DeferredError(HostError):
    """The host is in use, and the work can be tried again later."""


class UnreachableError(HostError):
    """The host is switched off, or the connection was lost."""


# The errors that a host can send, by name.
SENT_BY_HOSTS = {kind.__name__: kind for kind in (HostError, RefusedError, DeferredError)}


def explain(error: Exception) -> HostError:
    """Any exception, as an error that an administrator can act on."""
    if isinstance(error, HostError):
        return error
    if isinstance(error, OSError) and error.strerror:
        where = error.filename or "The host"
        return HostError(f"{where}: {error.strerror}.", "Fix that on the host, then run again.")
    return HostError(f"Unexpected {error!r} on the host.", "Please report this as a bug.")


def as_record(error: Exception) -> ErrorRecord:
    explained = explain(error)
    return {"kind": type(explained).__name__, "message": explained.message, "hint": explained.hint}


def from_record(record: ErrorRecord) -> HostError:
    return SENT_BY_HOSTS.get(record["kind"], HostError)(record["message"], record["hint"])
