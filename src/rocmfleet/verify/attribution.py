"""Which faults in the kernel's log count against a change, and which are only reported."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rocmfleet.host.checks.kernel_log import LogReading, added, after
from rocmfleet.host.records import LogMark
from rocmfleet.plan.model.results import Cause, Check, Finding, Level, Result
from rocmfleet.verify import kernel_log
from rocmfleet.verify.kernel_log import Event


@dataclass(frozen=True)
class Circumstances:
    """What is known of a change while its faults are judged."""

    mark: LogMark | None
    """Where the log ended when it was made."""
    boot_id: str
    changed_the_boot: bool
    has_just_rebooted: bool
    """This run has rebooted the host, so nobody has worked on it yet."""


def reported(which: str, logged: Sequence[Event]) -> Iterator[Finding]:
    for summary in kernel_log.summaries(kernel_log.faults_among(logged)).values():
        yield Finding(
            Level.WARNING, f"{which}, the kernel log has {summary}", "It does not count against the change."
        )


def judge(
    before: LogReading, later: LogReading, known: Circumstances, *, ran_jobs: bool
) -> list[Check | Finding]:
    """Judge the log as it was read before and after the checks."""
    during_lines = added(before["lines"], later["lines"])
    if before["lines"] is None or during_lines is None:
        return kernel_log.judge(kernel_log.WHOLE, None)
    since_lines = after(known.mark, before["lines"], known.boot_id)
    old = kernel_log.events(before["lines"][: len(before["lines"]) - len(since_lines)])
    since, during = kernel_log.events(since_lines), kernel_log.events(during_lines)
    personal = {*before["personal"], *later["personal"]}
    system = {*before["system"], *later["system"]}

    theirs = [event for event in (*since, *during) if event.pid in personal]
    # A fault usually ends its process. One that came and went during the checks is taken to be ours.
    ended = [event for event in since if event.pid and event.pid not in personal | system]
    if known.has_just_rebooted:
        ended = []
    excused = {*theirs, *ended}
    since, during = ([event for event in part if event not in excused] for part in (since, during))

    verdicts = kernel_log.judge_events(kernel_log.WHOLE, since if ran_jobs else since + during)
    if ended and known.changed_the_boot and not kernel_log.faults_among(since + during):
        # It may have been the desktop, failing under the new settings.
        detail = f"it is not known whose process this was: {ended[0].line}"
        hint = "Reboot the host and run again."
        verdicts, ended = [Check(kernel_log.WHOLE, Result.NOT_CHECKED, detail, hint, Cause.UNKNOWN_OWNER)], []
    if ran_jobs:
        verdicts += kernel_log.judge_events(kernel_log.DURING, during)
    return [
        *verdicts,
        *reported("From before the change", old),
        *reported("From another user's process", theirs),
        *reported("From a process that had ended before the checks", ended),
    ]
