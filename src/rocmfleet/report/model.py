"""What is said of one host, and the exit status and JSON that follow from it."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from rocmfleet.hardware.gpus import Gpu
from rocmfleet.host.errors import HostError
from rocmfleet.plan.model.goals import Apply
from rocmfleet.plan.model.results import (
    Cause,
    Change,
    Check,
    Finding,
    HostStatus,
    Level,
    Result,
    UnfinishedError,
    status_after,
)
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.plan.planner import Plan
from rocmfleet.problems import FINE, PENDING, TROUBLE
from rocmfleet.verify import installation

BAD_STATUSES = (HostStatus.FAILED, HostStatus.REFUSED, HostStatus.UNREACHABLE, HostStatus.ROLLED_BACK)


@dataclass(frozen=True)
class HistoryRow:
    when: str
    who: str
    what: str
    generation: int
    kept: bool
    commit: str | None
    uncommitted: bool
    """The fleet folder differed from that commit."""
    message: str | None


@dataclass(frozen=True)
class HostReport:
    name: str
    status: HostStatus = HostStatus.OK
    profile: str = ""
    gpus: tuple[Gpu, ...] = ()
    rocm: str = ""
    kernel: str = ""
    firmware: str = ""
    generation: int | None = None
    changes: tuple[Change, ...] = ()
    reboot: bool = False
    checks: tuple[Check, ...] = ()
    findings: tuple[Finding, ...] = ()
    history: tuple[HistoryRow, ...] = ()

    @property
    def gpu_names(self) -> str:
        names = [gpu.gfx for gpu in self.gpus]
        return ", ".join(
            f"{names.count(name)} x {name}".removeprefix("1 x ") for name in dict.fromkeys(names)
        )


def described(name: str, snapshot: Snapshot) -> HostReport:
    return HostReport(
        name,
        gpus=snapshot.gpus,
        rocm=snapshot.rocm_version,
        kernel=snapshot.running,
        firmware=snapshot.firmware,
    )


def troubled(name: str, error: HostError, snapshot: Snapshot | None) -> HostReport:
    """The report of a host whose work ended in an error."""
    status = status_after(error)
    finding = Finding(Level.NOTE if status == HostStatus.DEFERRED else Level.ERROR, error.message, error.hint)
    report = replace(
        described(name, snapshot) if snapshot else HostReport(name), status=status, findings=(finding,)
    )
    if isinstance(error, UnfinishedError):
        return replace(report, changes=error.changes, generation=error.generation)
    return report


def status_of(plan: Plan, checks: Sequence[Check], *, strict: bool) -> HostStatus:
    """The worst that is true of a host. If `strict`, a failed check outranks a pending change."""
    results = {check.result for check in checks}
    if plan.blocked:
        return plan.blocked
    if any(finding.level == Level.ERROR for finding in plan.findings):
        return HostStatus.REFUSED
    cannot_boot = any(check is plan.next_boot and check.result == Result.FAILED for check in checks)
    if cannot_boot or (Result.FAILED in results and (strict or not plan.changes)):
        return HostStatus.FAILED
    if plan.changes:
        return HostStatus.CHANGES_PENDING
    if plan.reboot:
        return HostStatus.REBOOT_PENDING
    if Result.AWAITING_REBOOT in results or any(check.cause == Cause.BUSY for check in checks):
        return HostStatus.DEFERRED
    if Result.NOT_CHECKED in results:
        return HostStatus.UNVERIFIED
    return HostStatus.OK


def report_of(
    name: str, plan: Plan, verified: Sequence[Check | Finding] = (), *, with_driver: bool = False
) -> HostReport:
    """The report of a plan, and of what `verify` found if it ran."""
    checks = list(plan.checks)
    if with_driver and not plan.blocked:
        checks.append(installation.driver(plan))
    checks += [verdict for verdict in verified if isinstance(verdict, Check)]
    findings = [*plan.findings, *(verdict for verdict in verified if isinstance(verdict, Finding))]
    if plan.next_boot and (with_driver or verified):
        checks.append(plan.next_boot)
    elif plan.next_boot and plan.next_boot.result == Result.FAILED and not plan.changes_boot_files:
        findings.append(
            Finding(
                Level.WARNING, f"The check `next boot` fails: {plan.next_boot.detail}.", plan.next_boot.hint
            )
        )
    return replace(
        described(name, plan.snapshot),
        status=status_of(plan, checks, strict=bool(verified)),
        profile=plan.goal.profile.name if isinstance(plan.goal, Apply) else "",
        generation=plan.snapshot.state["current"],
        changes=tuple(change.without_steps() for change in plan.changes),
        reboot=plan.reboot,
        checks=tuple(checks),
        findings=tuple(findings),
    )


def exit_status(reports: Iterable[HostReport], *, judging: bool) -> int:
    statuses = {report.status for report in reports}
    if statuses.intersection(BAD_STATUSES):
        return TROUBLE
    return PENDING if judging and statuses != {HostStatus.OK} else FINE


def check_data(check: Check) -> dict[str, Any]:
    optional = {"hint": check.hint, "cause": check.cause, "seconds": check.seconds, "speedup": check.speedup}
    always = {"name": check.name, "result": check.result, "detail": check.detail}
    return always | {key: value for key, value in optional.items() if value}


def as_data(report: HostReport) -> dict[str, Any]:
    """A report as `--json` prints it."""
    skipped = [check for check in report.checks if check.result == Result.SKIPPED]
    data = {
        "state": report.status,
        "profile": report.profile or None,
        "generation": report.generation,
        "gpus": [
            {"gfx": gpu.gfx, "pci": gpu.pci, "node": gpu.node, "uuid": gpu.uuid or None}
            for gpu in report.gpus
        ],
        "rocm": report.rocm or None,
        "kernel": report.kernel or None,
        "firmware": report.firmware or None,
        "changes": [
            {"target": change.target, "action": change.action, "diff": change.diff}
            for change in report.changes
        ],
        "reboot": report.reboot,
        "checks": [check_data(check) for check in report.checks if check.result != Result.SKIPPED],
        "skipped": [{"name": check.name, "detail": check.detail} for check in skipped],
        "findings": [
            {"level": finding.level, "message": finding.message, "hint": finding.advice}
            for finding in report.findings
        ],
    }
    if report.history:
        data["history"] = [asdict(entry) for entry in report.history]
    return data
