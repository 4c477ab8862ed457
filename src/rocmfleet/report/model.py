"""What is said of one host, and the exit status and JSON that follow from it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from rocmfleet.hardware.gpus import Gpu
from rocmfleet.host.wire import HostError
from rocmfleet.plan.goals import Apply
from rocmfleet.plan.planner import Plan
from rocmfleet.plan.results import Change, Check, Finding, UnfinishedError
from rocmfleet.plan.snapshot import Snapshot
from rocmfleet.problems import FINE, PENDING, TROUBLE
from rocmfleet.verify import installation, workloads

BAD_STATES = ("failed", "refused", "unreachable", "rolled-back")


@dataclass(frozen=True)
class HostReport:
    name: str
    state: str = "ok"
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
    history: tuple[Mapping[str, Any], ...] = ()

    @property
    def gpu_names(self) -> str:
        names = [gpu.gfx for gpu in self.gpus]
        return ", ".join(
            f"{names.count(name)} x {name}".removeprefix("1 x ") for name in dict.fromkeys(names)
        )


def described(name: str, snapshot: Snapshot) -> HostReport:
    rocm = snapshot.rocm.version if snapshot.rocm else ""
    return HostReport(
        name, gpus=snapshot.gpus, rocm=rocm, kernel=snapshot.running, firmware=snapshot.firmware
    )


def troubled(name: str, error: HostError, facts: Mapping[str, str]) -> HostReport:
    finding = Finding("note" if error.state == "deferred" else "error", error.message, error.hint)
    report = replace(described(name, Snapshot(facts)), state=error.state, findings=(finding,))
    if isinstance(error, UnfinishedError):
        return replace(report, changes=error.changes, generation=error.generation)
    return report


def state_of(plan: Plan, checks: Sequence[Check], *, strict: bool) -> str:
    """`strict` is for commands that judge the host: there a failed check outranks a pending change."""
    results = {check.result for check in checks}
    ranked = (
        (plan.held, plan.held),
        ("refused", any(finding.level == "error" for finding in plan.findings)),
        ("failed", "failed" in results and (strict or not plan.changes)),
        ("changes-pending", plan.changes),
        ("reboot-pending", plan.reboot),
        ("deferred", "awaiting-reboot" in results or any(check.cause == workloads.BUSY for check in checks)),
        ("unverified", "not-checked" in results),
    )
    return next((state for state, holds in ranked if holds), "ok")


def report_of(
    name: str, plan: Plan, verified: Sequence[Check | Finding] = (), *, status: bool = False
) -> HostReport:
    driver = [installation.driver(plan)] if status and not plan.held else []
    checks = (*plan.checks, *driver, *(one for one in verified if isinstance(one, Check)))
    return replace(
        described(name, plan.snapshot),
        state=state_of(plan, checks, strict=bool(verified)),
        profile=plan.goal.profile.name if isinstance(plan.goal, Apply) else "",
        generation=plan.snapshot.state["current"],
        changes=tuple(replace(change, step=None, undo=None) for change in plan.changes),
        reboot=plan.reboot,
        checks=checks,
        findings=(*plan.findings, *(one for one in verified if isinstance(one, Finding))),
    )


def exit_status(reports: Iterable[HostReport], *, judging: bool) -> int:
    states = {report.state for report in reports}
    return TROUBLE if states.intersection(BAD_STATES) else PENDING if judging and states != {"ok"} else FINE


def as_data(report: HostReport) -> dict[str, Any]:
    checks = [
        {key: value for key, value in asdict(one).items() if value or key == "detail"}
        for one in report.checks
    ]
    return {
        "state": report.state,
        "profile": report.profile or None,
        "generation": report.generation,
        "gpus": [
            {"gfx": gpu.gfx, "pci": gpu.pci, "node": gpu.node, "uuid": gpu.uuid or None}
            for gpu in report.gpus
        ],
        "rocm": report.rocm or None,
        "kernel": report.kernel or None,
        "firmware": report.firmware or None,
        "changes": [{"target": one.target, "action": one.action, "diff": one.diff} for one in report.changes],
        "reboot": report.reboot,
        "checks": [one for one in checks if one["result"] != "skipped"],
        "skipped": [
            {"name": one["name"], "detail": one["detail"]} for one in checks if one["result"] == "skipped"
        ],
        "findings": [asdict(one) for one in report.findings],
        **({"history": list(report.history)} if report.history else {}),
    }
