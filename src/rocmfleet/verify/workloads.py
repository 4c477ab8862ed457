"""The workloads that a profile chose: what to run, and what their outcome shows."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from rocmfleet.host.checks.records import (
    CANNOT_START,
    NOTHING,
    Job,
    JobResult,
    OwnSettings,
    Round,
    RoundRequest,
    Soak,
    SoakRound,
)
from rocmfleet.plan.model.results import Cause, Check, Finding, Result
from rocmfleet.plan.planner import Plan
from rocmfleet.profile.model import Checks
from rocmfleet.verify import kernel_log
from rocmfleet.verify.failures import NOT_STARTED_HINT, Adviser, result_of
from rocmfleet.verify.installation import program

NUMBER = (int, float)
MEASUREMENT = {
    "version": str,
    "error": NUMBER,
    "tolerance": NUMBER,
    "seconds": NUMBER,
    "speedup": (*NUMBER, type(None)),
}
WORST_FIRST = (Result.FAILED, Result.PASSED, Result.SKIPPED, Result.NOT_CHECKED)
MIN_TREND_ROUNDS = 6
SLOWDOWN = 1.5
GROWTH_BYTES = 256 << 20


def request(plan: Plan, checks: Checks, ignoring: OwnSettings) -> RoundRequest:
    jobs = []
    for name in checks.workloads:
        if name != "onnx":
            argument, source = name, program("pytorch.py")
        elif plan.desired.onnx:  # An earlier generation may have no mode.
            argument, source = json.dumps(plan.desired.onnx, sort_keys=True), program("onnx_attention.py")
        else:
            continue
        jobs.append(Job(name="workload " + name, command=[checks.python, "-", argument], source=source))
    for name, text in checks.commands.items():
        jobs.append(Job(name="command " + name, command=["/bin/sh", "-c", text], source=""))
    return {
        "user": checks.user,
        "python": checks.python,
        "seconds": checks.timeout,
        "jobs": jobs,
        "has_variables": bool(plan.desired.variables or plan.desired.prepend),
        "ignoring": ignoring,
    }


def names(plan: Plan, checks: Checks) -> list[str]:
    """The checks that would run on the GPU."""
    return [job["name"] for job in request(plan, checks, NOTHING)["jobs"]]


def measured(name: str, result: Mapping[str, Any], adviser: Adviser) -> Check:
    """Judge the result that a workload printed."""
    placed = "".join(
        f"; {operator} on {str(by).removesuffix('ExecutionProvider')}"
        for operator, by in sorted(result.get("operators", {}).items())
    )
    if not result["on_gpu"] and not result.get("cpu_asked"):
        return adviser.failure(name, Cause.ON_CPU, f"version {result['version']} used no GPU{placed}")
    agreement = f"differs from the CPU by {result['error']:.1e} (limit {result['tolerance']:.0e})"
    if not result["error"] <= result["tolerance"]:
        return adviser.failure(name, Cause.WRONG_ANSWER, agreement + placed)
    if not result["on_gpu"]:
        return Check(name, Result.SKIPPED, f"the mode is cpu-only, so it shows nothing of the GPU{placed}")
    faster = f", {result['speedup']:.1f}x the CPU's speed" if result["speedup"] else ""
    return Check(
        name, Result.PASSED, agreement + faster + placed, seconds=result["seconds"], speedup=result["speedup"]
    )


def judge_workload(name: str, outcome: JobResult, adviser: Adviser) -> Check:
    if missing := result_of(outcome, {"missing": str}):
        lacking = f"the interpreter has no {missing['missing']}"
        return Check(
            name, Result.NOT_CHECKED, lacking, "Point `checks.python` at an environment that has it."
        )
    if outcome["status"] == CANNOT_START:
        return Check(name, Result.NOT_CHECKED, outcome["output"].strip()[-300:], NOT_STARTED_HINT)
    result = result_of(outcome, {"on_gpu": bool, "version": str})
    if result.get("on_gpu") or result.get("cpu_asked"):
        result = result_of(outcome, MEASUREMENT)
    # A fault can also strike while the process ends, after a good result.
    if result and isinstance(result.get("operators", {}), dict) and outcome["status"] in (0, 1):
        return measured(name, result, adviser)
    return adviser.crash(name, outcome)


def judge_job(job: Job, ran: Round, adviser: Adviser) -> Check:
    """Judge one job of a round. One without a source is a command of the profile's own."""
    name = job["name"]
    if name in ran["busy"]:
        detail = f"deferred: the GPU is in use by {', '.join(ran['busy'][name])}"
        check = Check(name, Result.NOT_CHECKED, detail, "Verify again later.", Cause.BUSY)
    elif name not in ran["jobs"]:
        check = Check(name, Result.NOT_CHECKED, "no login could be made to get the profile's variables")
    elif job["source"]:
        check = judge_workload(name, ran["jobs"][name], adviser)
    elif ran["jobs"][name]["status"] == 0:
        check = Check(name, Result.PASSED, "exit status 0", seconds=ran["jobs"][name]["seconds"])
    else:
        check = adviser.crash(name, ran["jobs"][name])
    return replace(check, is_workload=True)


def judge_round(asked: RoundRequest, ran: Round, adviser: Adviser) -> list[Check]:
    return [judge_job(job, ran, adviser) for job in asked["jobs"]]


def ends(series: Sequence[float]) -> tuple[float, float]:
    """The medians of the first and the last third."""
    third = len(series) // 3
    return median(series[:third]), median(series[-third:])


def speed_trend(judged: Mapping[str, list[Check]]) -> Check:
    slower = []
    for name, checks in judged.items():
        times = [check.seconds for check in checks if check.seconds]
        if len(times) >= MIN_TREND_ROUNDS:
            first, last = ends(times)
            if last > SLOWDOWN * first + 0.05:
                slower.append(f"{name} went from {first:.2f} s to {last:.2f} s")
    if slower:
        return Check("soak speed", Result.FAILED, "; ".join(slower), "Look at the card's temperature.")
    return Check("soak speed", Result.PASSED, "no slowdown")


def memory_trend(rounds: Sequence[SoakRound]) -> Check:
    first, last = ends([ran["memory"] for ran in rounds])
    if not last:
        return Check("soak memory", Result.NOT_CHECKED, "the driver shows no memory counters")
    detail = (
        f"GPU memory held between rounds went from {first / (1 << 20):.0f} MiB to {last / (1 << 20):.0f} MiB"
    )
    if last - first > GROWTH_BYTES:
        return Check("soak memory", Result.FAILED, detail, "Look for a leak in the driver.")
    return Check("soak memory", Result.PASSED, detail)


def trends(rounds: Sequence[SoakRound], judged: Mapping[str, list[Check]]) -> list[Check]:
    whole = [ran for ran in rounds if not ran["busy"]]
    if len(whole) < MIN_TREND_ROUNDS:
        detail = f"{len(whole)} whole rounds are too few; it takes {MIN_TREND_ROUNDS}"
        return [Check("soak trends", Result.NOT_CHECKED, detail, "Soak for longer.")]
    return [speed_trend(judged), memory_trend(whole)]


def judge_soak(asked: RoundRequest, soak: Soak, adviser: Adviser) -> list[Check | Finding]:
    """Each job's worst round, the kernel's log, and if nothing failed, the trends."""
    rounds = soak["rounds"]
    judged = {job["name"]: [judge_job(job, ran, adviser) for ran in rounds] for job in asked["jobs"]}
    worst = [
        min(reversed(checks), key=lambda check: WORST_FIRST.index(check.result)) for checks in judged.values()
    ]
    log = None
    if all(ran["log"] is not None for ran in rounds):
        log = [line for ran in rounds for line in ran["log"] or ()]
    verdicts: list[Check | Finding] = [
        replace(check, detail=f"{check.detail} ({soak['count']} rounds)") for check in worst
    ]
    verdicts += kernel_log.judge(kernel_log.DURING, log)
    if all(check.result != Result.FAILED for check in worst):
        verdicts += trends(rounds, judged)
    return verdicts
