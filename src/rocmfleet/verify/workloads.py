"""The workloads that a profile chose: what to run, and what their outcome shows."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from rocmfleet.plan.planner import Plan
from rocmfleet.plan.results import Check, Finding
from rocmfleet.profile.model import Checks
from rocmfleet.verify import kernel_log
from rocmfleet.verify.failures import CANNOT_START, ON_CPU, WRONG, Adviser, result_of
from rocmfleet.verify.installation import program

Round = Mapping[str, Any]
WORKLOAD, COMMAND, DURING = "workload ", "command ", "kernel faults during the run"
BUSY = "busy"
NUMBER = (int, float)
MEASUREMENT = {
    "version": str,
    "error": NUMBER,
    "tolerance": NUMBER,
    "seconds": NUMBER,
    "speedup": (*NUMBER, type(None)),
}
MIN_TREND_ROUNDS = 6
SLOWDOWN = 1.5
GROWTH_BYTES = 256 << 20


def request(plan: Plan, checks: Checks) -> dict[str, Any]:
    jobs = [
        {
            "name": WORKLOAD + name,
            "command": [
                checks.python,
                "-",
                json.dumps(plan.desired.onnx, sort_keys=True) if name == "onnx" else name,
            ],
            "source": program("onnx_attention.py" if name == "onnx" else "pytorch.py"),
        }
        for name in checks.workloads
        if name != "onnx" or plan.desired.onnx  # An earlier generation may have no mode.
    ]
    jobs += [
        {"name": COMMAND + name, "command": ["/bin/sh", "-c", text], "source": ""}
        for name, text in checks.commands.items()
    ]
    return {"user": checks.user, "python": checks.python, "seconds": checks.timeout, "jobs": jobs}


def measured(name: str, result: Mapping[str, Any], adviser: Adviser) -> Check:
    placed = "".join(
        f"; {operator} on {str(by).removesuffix('ExecutionProvider')}"
        for operator, by in sorted(result.get("operators", {}).items())
    )
    if not result["on_gpu"] and not result.get("cpu_asked"):
        return adviser.failure(name, ON_CPU, f"version {result['version']} used no GPU{placed}")
    agreement = f"differs from the CPU by {result['error']:.1e} (limit {result['tolerance']:.0e})"
    if not result["error"] <= result["tolerance"]:
        return adviser.failure(name, WRONG, agreement + placed)
    if not result["on_gpu"]:
        return Check(name, "skipped", f"the mode is cpu-only, so it shows nothing of the GPU{placed}")
    faster = f", {result['speedup']:.1f}x the CPU's speed" if result["speedup"] else ""
    return Check(
        name, "passed", agreement + faster + placed, seconds=result["seconds"], speedup=result["speedup"]
    )


def judge_job(name: str, job: Mapping[str, Any], adviser: Adviser) -> Check:
    if "busy" in job:
        return Check(
            name, "not-checked", f"deferred: the GPU is in use by {job['busy']}", "Verify again later.", BUSY
        )
    if name.startswith(COMMAND):
        return (
            Check(name, "passed", "exit status 0", seconds=job["seconds"])
            if job["status"] == 0
            else adviser.crash(name, job)
        )
    if missing := result_of(job, {"missing": str}):
        lacking = f"the interpreter has no {missing['missing']}"
        return Check(name, "not-checked", lacking, "Point `checks.python` at an environment that has it.")
    if job["status"] == 127:
        return Check(name, "not-checked", job["output"].strip()[-300:], CANNOT_START)
    result = result_of(job, {"on_gpu": bool, "version": str})
    if result.get("on_gpu") or result.get("cpu_asked"):
        result = result_of(job, MEASUREMENT)
    # A fault can also strike while the process ends, after a good result.
    if result and isinstance(result.get("operators", {}), dict) and job["status"] in (0, 1):
        return measured(name, result, adviser)
    return adviser.crash(name, job)


def judge_round(outcome: Round, adviser: Adviser) -> list[Check | Finding]:
    checks = [judge_job(name, job, adviser) for name, job in outcome["jobs"].items()]
    ran = any(check.result != "not-checked" for check in checks)
    return [*checks, *(kernel_log.judge(DURING, outcome["log"]) if ran else ())]


def ends(series: Sequence[float]) -> tuple[float, float]:
    third = len(series) // 3
    return median(series[:third]), median(series[-third:])


def trends(rounds: Sequence[Round], judged: Mapping[str, list[Check]]) -> list[Check]:
    quiet = [one for one in rounds if not any("busy" in job for job in one["jobs"].values())]
    if len(quiet) < MIN_TREND_ROUNDS:
        return [
            Check(
                "soak trends",
                "not-checked",
                f"{len(quiet)} whole rounds are too few; it takes {MIN_TREND_ROUNDS}",
                "Soak for longer.",
            )
        ]
    slower = []
    for name, checks in judged.items():
        times = [check.seconds for check in checks if check.seconds]
        if len(times) >= MIN_TREND_ROUNDS and (pair := ends(times))[1] > SLOWDOWN * pair[0] + 0.05:
            slower.append(f"{name} went from {pair[0]:.2f} s to {pair[1]:.2f} s")
    speed = Check(
        "soak speed",
        "failed" if slower else "passed",
        "; ".join(slower) or "no slowdown",
        "Look at the card's temperature." * bool(slower),
    )
    first, last = ends([one["memory"] for one in quiet])
    if not last:
        return [speed, Check("soak memory", "not-checked", "the driver shows no memory counters")]
    leaking = last - first > GROWTH_BYTES
    detail = (
        f"GPU memory held between rounds went from {first / (1 << 20):.0f} MiB to {last / (1 << 20):.0f} MiB"
    )
    return [
        speed,
        Check(
            "soak memory",
            "failed" if leaking else "passed",
            detail,
            "Look for a leak in the driver." * leaking,
        ),
    ]


def judge_soak(soak: Mapping[str, Any], adviser: Adviser) -> list[Check | Finding]:
    rounds = soak["rounds"]
    judged = {
        name: [judge_job(name, one["jobs"][name], adviser) for one in rounds] for name in rounds[0]["jobs"]
    }
    order = ("failed", "passed", "skipped", "not-checked")
    worst = [min(reversed(checks), key=lambda check: order.index(check.result)) for checks in judged.values()]
    log = (
        None if any(one["log"] is None for one in rounds) else [line for one in rounds for line in one["log"]]
    )
    return [
        *(replace(check, detail=f"{check.detail} ({soak['count']} rounds)") for check in worst),
        *kernel_log.judge(DURING, log),
        *(trends(rounds, judged) if all(check.result != "failed" for check in worst) else ()),
    ]
