"""What a round of checks shows, and the checks that an administrator has said to ignore."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from rocmfleet.plan.model.results import NOT_PASSED, Cause, Check, Finding, Level, Result
from rocmfleet.verify import kernel_log

LOG_CHECKS = (kernel_log.WHOLE, kernel_log.DURING)
PROGRAMS = ("rocminfo", "HIP program")


def signature(check: Check) -> str:
    """What makes two failures the same. In the kernel's log, that is the count and the line's wording."""
    if check.name not in LOG_CHECKS:
        return check.fault
    return f"{check.fault}: " + re.sub(r"(?<=[=:])[0-9a-fx]+|(?<=pid )[0-9]+", "", check.detail)


@dataclass(frozen=True)
class Verdict:
    checks: tuple[Check, ...] = ()
    ignored: tuple[str, ...] = ()
    """The names of the checks that did not pass, and were set aside."""

    def having(self, *results: Result) -> list[Check]:
        return [check for check in self.checks if check.result in results]

    @property
    def is_clean(self) -> bool:
        return not self.having(*NOT_PASSED)

    @property
    def is_only_busy(self) -> bool:
        return not self.is_clean and all(check.cause == Cause.BUSY for check in self.having(*NOT_PASSED))

    @property
    def ran_programs(self) -> bool:
        return any(check.is_workload or check.name in PROGRAMS for check in self.having(Result.PASSED))

    def new_failures(self, old_faults: Collection[str]) -> list[Check]:
        """A baseline of 0.1.0 names a fault of the kernel's log by its kind alone."""
        failed = self.having(Result.FAILED)
        return [
            check for check in failed if signature(check) not in old_faults and check.fault not in old_faults
        ]

    def no_longer_run(self, passed_before: Collection[str]) -> list[Check]:
        """The checks that passed before, and now cannot run for a reason that is not another person."""
        unrun = (check for check in self.having(Result.NOT_CHECKED) if check.name in passed_before)
        return [check for check in unrun if check.cause not in (Cause.BUSY, Cause.UNKNOWN_OWNER)]


def is_ignored(name: str, patterns: Collection[str]) -> bool:
    """A command or a workload may be named as in the profile. `kernel log` stands for both of its checks."""
    names = {name, name.removeprefix("command "), name.removeprefix("workload ")}
    if name in LOG_CHECKS:
        names.add(kernel_log.WHOLE)
    return not {one.casefold() for one in names}.isdisjoint(pattern.casefold() for pattern in patterns)


def judge(checks: Sequence[Check], patterns: Collection[str]) -> tuple[Verdict, list[Finding]]:
    """Set aside what the administrator ignores, and what is one user's own doing. Each gets a warning."""
    judged, ignored, warnings = [], [], []
    for check in checks:
        why = ""
        if check.result in NOT_PASSED and check.cause == Cause.OWN_FILES:
            why = "That is the user's own doing, and does not count against the change."
        elif check.result in NOT_PASSED and is_ignored(check.name, patterns):
            why = "It is ignored, as you asked."
            ignored.append(check.name)
        if why:
            warnings.append(
                Finding(Level.WARNING, f"{check.name} did not pass: {check.detail}. {why}", check.hint)
            )
        judged.append(
            replace(check, result=Result.SKIPPED, detail=f"set aside: {check.detail}") if why else check
        )
    return Verdict(tuple(judged), tuple(sorted(set(ignored)))), warnings
