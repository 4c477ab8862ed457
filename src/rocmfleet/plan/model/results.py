"""The words in which every step of the flow reports. The values of the enums are those of the JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rocmfleet.host.errors import DeferredError, HostError, RefusedError, UnreachableError
from rocmfleet.host.records import Label
from rocmfleet.plan.model.calls import Step


class HostStatus(Label):
    OK = "ok"
    CHANGES_PENDING = "changes-pending"
    REBOOT_PENDING = "reboot-pending"
    DEFERRED = "deferred"
    UNVERIFIED = "unverified"
    FAILED = "failed"
    REFUSED = "refused"
    UNREACHABLE = "unreachable"
    ROLLED_BACK = "rolled-back"


class Level(Label):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Result(Label):
    PASSED = "passed"
    FAILED = "failed"
    AWAITING_REBOOT = "awaiting-reboot"
    NOT_CHECKED = "not-checked"
    SKIPPED = "skipped"


NOT_PASSED = (Result.FAILED, Result.NOT_CHECKED, Result.AWAITING_REBOOT)


class Cause(Label):
    """Why a check failed or could not run. A roll-out tells an old fault from a new one by this."""

    BUSY = "busy"
    OWN_FILES = "the user's own start-up files"
    UNKNOWN_OWNER = "a process that has ended"
    # Of a program.
    APERTURE_VIOLATION = "aperture violation"
    PAGE_NOT_PRESENT = "page not present"
    NO_BINARY = "no binary for this GPU"
    INVALID_ISA = "invalid ISA"
    PERMISSION = "permission"
    OUT_OF_MEMORY = "out of memory"
    HANG = "hang"
    WRONG_ANSWER = "wrong answer"
    ON_CPU = "ran on the CPU"
    OTHER = "error"
    # In the kernel log.
    PAGE_FAULT = "page fault"
    RING_TIMEOUT = "ring timeout"
    RESET = "reset"
    MES_FAILURE = "MES failure"
    MISSING_FIRMWARE = "missing firmware"
    DRIVER_FAILED = "driver failed to start"
    MODULE_FAILED = "module failed to load"
    IGNORED_PARAMETER = "ignored parameter"
    DEPRECATED_SETTING = "deprecated setting"


class Action(Label):
    CHECK = ""
    """A step that only checks or notes something. A plan does not show it."""
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    RECORD = "record"
    RETIRE = "retire"
    RESTORE = "restore"
    LINK = "link"
    UPLOAD = "upload"
    BUILD = "build"
    REBUILD = "rebuild"
    INSTALL = "install"
    REMOVE = "remove"
    JOIN = "join"
    LEAVE = "leave"
    ARM = "arm"
    RUN = "run"


@dataclass(frozen=True)
class Finding:
    level: Level
    message: str
    hint: str = ""
    risk: str = ""
    """What `accept_risk` would have to list for this refusal to be lifted, if anything can lift it."""

    @property
    def advice(self) -> str:
        if not self.risk:
            return self.hint
        return f"{self.hint} To go ahead anyway, add `{self.risk}` to `accept_risk`.".strip()


@dataclass(frozen=True)
class Check:
    name: str
    result: Result
    detail: str = ""
    hint: str = ""
    cause: Cause | None = None
    seconds: float | None = None
    speedup: float | None = None
    is_workload: bool = False
    """It is one of the workloads or commands that the profile chose."""

    @property
    def fault(self) -> str:
        return f"{self.name} ({self.cause})" if self.cause else self.name


@dataclass(frozen=True)
class Change:
    target: str
    action: Action
    diff: str = ""
    step: Step | None = None
    undo: Step | None = None
    """What the host runs by itself if a trial boot fails."""
    first: bool = False
    """Done before the generation is recorded: if it fails, nothing has changed."""
    boot: bool = False
    login: bool = False
    """Logins depend on it, so it is undone unless a fresh one works afterwards."""
    optional: bool = False
    """It is in a user's folder. If it fails, the host still takes the other steps."""
    needs: str = ""
    """An earlier step's target. A way back, which carries on past failures, skips this if that failed."""

    @property
    def is_shown(self) -> bool:
        return self.action != Action.CHECK

    def without_steps(self) -> "Change":
        """The change as a report keeps it."""
        return replace(self, step=None, undo=None)


class UnfinishedError(HostError):
    """A change that did not reach its end, with what it did change."""

    def __init__(self, cause: HostError, changes: tuple[Change, ...], generation: int) -> None:
        super().__init__(cause.message, cause.hint)
        self.cause, self.changes, self.generation = cause, changes, generation


def refusal_in(findings: Sequence[Finding]) -> RefusedError:
    """The errors among these findings, as one."""
    reasons = [finding for finding in findings if finding.level == Level.ERROR]
    return RefusedError("\n".join(reason.message for reason in reasons), reasons[0].advice)


def status_after(error: HostError) -> HostStatus:
    """What a report calls a host whose work ended in this error."""
    if isinstance(error, UnfinishedError):
        status = status_after(error.cause)
        # `refused` says that a host is untouched.
        return HostStatus.FAILED if error.changes and status == HostStatus.REFUSED else status
    if isinstance(error, RefusedError):
        return HostStatus.REFUSED
    if isinstance(error, DeferredError):
        return HostStatus.DEFERRED
    if isinstance(error, UnreachableError):
        return HostStatus.UNREACHABLE
    return HostStatus.FAILED
