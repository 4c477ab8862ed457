"""The installation checks. One that does not apply is skipped with its reason; it never passes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib.resources import files
from posixpath import basename

from rocmfleet.host import paths
from rocmfleet.host.checks.records import (
    CANNOT_START,
    Inspection,
    InspectionRequest,
    JobResult,
    OwnSettings,
    RuntimeInspection,
)
from rocmfleet.plan.model.goals import Apply
from rocmfleet.plan.model.results import Cause, Check, Finding, Level, Result
from rocmfleet.plan.planner import Plan
from rocmfleet.plan.policy import devices, overrides
from rocmfleet.plan.policy.applicability import HostTraits
from rocmfleet.profile.model import Profile
from rocmfleet.verify import rocminfo
from rocmfleet.verify.failures import NOT_STARTED_HINT, Adviser, result_of

NOT_APPLIED = "the profile has not been applied yet"


@cache
def program(name: str) -> str:
    return (files("rocmfleet.workloads") / name).read_text()


def effective_targets(plan: Plan, masks: tuple[str, ...] = (devices.MASK, devices.HIP_MASK)) -> list[str]:
    up = [gpu for gpu in plan.snapshot.gpus if gpu.node is not None]
    env = plan.desired.env
    return [
        overrides.effective_target(gpu, env, plan.snapshot.rocm_version)
        for gpu in devices.visible(up, env, masks)
    ]


def adviser(plan: Plan) -> Adviser:
    snapshot, goal = plan.snapshot, plan.goal
    running = snapshot.running_kernel
    host = HostTraits(
        snapshot.gpus,
        plan.snapshot.rocm_version,
        snapshot.running,
        "dkms" if running and running.uses_dkms else "in-tree",
    )
    untried = (
        {name: fix for name, fix in goal.catalogue.items() if name not in goal.profile.fixes}
        if isinstance(goal, Apply)
        else {}
    )
    return Adviser(host, untried)


def request(plan: Plan, profile: Profile, ignoring: OwnSettings, *, over_ssh: bool) -> InspectionRequest:
    desired = plan.desired
    return {
        "user": profile.checks.user,
        "seconds": profile.checks.timeout,
        "names": [*desired.env, *desired.prepend],
        "ignoring": ignoring,
        "over_ssh": over_ssh,
        "users": desired.users,
        "pythons": desired.pythons,
        "maps": program("loaded.py") if desired.runtime else "",
        "hip": program("check.hip"),
        "targets": sorted(set(effective_targets(plan))),
    }


def driver(plan: Plan) -> Check:
    """Check that the driver has brought every GPU up. It needs only the probe, so `status` makes it too."""
    gpus = [gpu for gpu in plan.snapshot.gpus if gpu.for_compute]
    down = [
        f"{gpu} has no {'KFD node' if gpu.driver else 'driver bound'}" for gpu in gpus if gpu.node is None
    ]
    if gpus and not down:
        return Check("driver", Result.PASSED, f"bound, with a KFD node for {', '.join(map(str, gpus))}")
    if down and plan.awaits_module:
        return Check("driver", Result.AWAITING_REBOOT, "; ".join(down))
    hint = (
        f"The cause may be that {plan.blacklists[0]}."
        if plan.blacklists
        else "Read `dmesg | grep amdgpu` on the host."
    )
    return Check("driver", Result.FAILED, "; ".join(down) or "the host shows no AMD GPU", hint)


def environment(plan: Plan, name: str, seen: Mapping[str, str | None] | None, *, shell: bool) -> Check:
    wanted, prepend = plan.desired.env, plan.desired.prepend if shell else {}
    if not wanted and not prepend:
        return Check(name, Result.SKIPPED, "the profile sets no variables")
    if not plan.applied:
        return Check(name, Result.NOT_CHECKED, NOT_APPLIED)
    if seen is None:
        if shell:
            return Check(name, Result.NOT_CHECKED, "no login could be made")
        return Check(name, Result.SKIPPED, "the host was not reached over SSH")
    wrong = [
        f"{key} is {'unset' if seen[key] is None else 'another value'}"
        for key, value in wanted.items()
        if seen[key] != value
    ]
    wrong += [
        f"{key} lacks {folder}"
        for key, folders in prepend.items()
        for folder in folders
        if folder not in (seen[key] or "").split(":")
    ]
    hint = (
        "Look for a script in /etc/profile.d that sets it later."
        if shell
        else "sshd needs `UsePAM yes`, and pam_env in its PAM stack."
    )
    if wrong:
        return Check(
            name, Result.FAILED, "; ".join(wrong), "Run `rocmfleet apply`." if plan.changes else hint
        )
    return Check(name, Result.PASSED, f"has {', '.join([*wanted, *prepend])}")


def login_environment(plan: Plan, facts: Inspection) -> Check:
    """Check the login of the user who runs the checks. What only their own files spoil has its own cause."""
    own = environment(plan, "login environment", facts["login"], shell=True)
    system = environment(plan, "login environment", facts["system_login"], shell=True)
    if own.result == Result.PASSED or system.result != Result.PASSED:
        return own
    return replace(own, hint=f"Look at the start-up files of {facts['user']}.", cause=Cause.OWN_FILES)


def device_access(plan: Plan, facts: Inspection) -> Iterator[Check]:
    if not plan.desired.users:
        yield Check("access", Result.SKIPPED, "the profile names no users")
    for user in plan.desired.users:
        name, denied = f"access for {user}", facts["denied"][user]
        if denied is None:
            yield Check(name, Result.FAILED, "there is no such user", "Create the account.")
        elif "/dev/kfd" not in facts["devices"]:
            yield Check(name, Result.NOT_CHECKED, "there is no /dev/kfd")
        elif denied:
            yield Check(
                name,
                Result.FAILED,
                f"cannot open {', '.join(denied)}",
                "Run `rocmfleet apply`.",
                Cause.PERMISSION,
            )
        else:
            yield Check(name, Result.PASSED, f"can open {', '.join(facts['devices'])}")


def tool_failure(plan: Plan, facts: Inspection, name: str, job: JobResult) -> Check:
    """Judge a tool that did not exit 0."""
    if facts["denied"][facts["user"]]:
        return Check(
            name,
            Result.NOT_CHECKED,
            f"{facts['user']} may not open the GPU",
            "Set `checks.user` to one of `users`.",
        )
    if "wrong answer" in job["output"]:
        return adviser(plan).failure(name, Cause.WRONG_ANSWER, job["output"].strip().splitlines()[-1])
    return adviser(plan).crash(name, job)


def agents(plan: Plan, facts: Inspection) -> Check:
    """Check that rocminfo lists exactly the GPUs that programs should see."""
    job = facts["rocminfo"]
    if job is None:
        return Check("rocminfo", Result.SKIPPED, "rocminfo is not installed")
    if job["status"] != 0:
        return tool_failure(plan, facts, "rocminfo", job)
    shown, expected = rocminfo.agents(job["output"]), effective_targets(plan, (devices.MASK,))
    listed = ", ".join(map(str, shown)) or "no GPU"
    if shown and sorted(agent.name for agent in shown) == sorted(expected):
        return Check("rocminfo", Result.PASSED, f"lists {listed}")
    if shown and not plan.applied:
        return Check("rocminfo", Result.NOT_CHECKED, f"lists {listed}; {NOT_APPLIED}")
    return Check(
        "rocminfo",
        Result.FAILED,
        f"lists {listed}, not {', '.join(expected) or 'a GPU'}",
        "Look for a stray override or device mask.",
    )


def hip(plan: Plan, facts: Inspection) -> Check:
    job = facts["hip"]
    if job is None:
        return Check("HIP program", Result.SKIPPED, "hipcc is not installed")
    if job["status"] != 0:
        return tool_failure(plan, facts, "HIP program", job)
    if done := re.search(r"computed on [1-9].*", job["output"]):
        return Check("HIP program", Result.PASSED, f"compiled, and {done[0]}")
    return Check("HIP program", Result.NOT_CHECKED, "it exited without a result")


def library_kernels(plan: Plan) -> Check:
    name, rocm = "library kernels", plan.snapshot.rocm
    if not rocm or not rocm.blas_targets:
        return Check(name, Result.SKIPPED, "rocBLAS is not installed")
    needed = sorted(set(effective_targets(plan)))
    if not needed or not plan.applied:
        return Check(name, Result.NOT_CHECKED, NOT_APPLIED if needed else "no GPU is up")
    if lacking := [target for target in needed if target not in rocm.blas_targets]:
        return Check(
            name,
            Result.FAILED,
            f"rocBLAS has none for {', '.join(lacking)}",
            "Use the fix `gfx-override`, or a release that supports this GPU.",
        )
    return Check(name, Result.PASSED, f"rocBLAS has them for {', '.join(needed)}")


def loaded(name: str, job: JobResult, runtime: RuntimeInspection, also: str = "") -> Check:
    """Check by a process's own maps that it loaded the patched libraries."""
    if job["status"] == CANNOT_START:
        return Check(name, Result.NOT_CHECKED, job["output"].strip()[-300:], NOT_STARTED_HINT)
    mapped = result_of(job, {"mapped": list}).get("mapped")
    if mapped is None:
        return Check(
            name,
            Result.FAILED,
            job["output"].strip().rpartition("\n")[2] or "it did not load",
            "Try it by hand on the host.",
        )
    stems = {library.partition(".so")[0] for library in runtime["names"]}
    linked = re.findall(r"=> (/\S+)", also)
    relevant = [path for path in (*map(str, mapped), *linked) if basename(path).partition(".so")[0] in stems]
    prefixes, copy = (
        (runtime["prefix"] + "/", paths.RUNTIME + "/"),
        paths.WHEEL_COPY + basename(runtime["prefix"]),
    )
    if stock := [path for path in relevant if not (path.startswith(prefixes) or path.endswith(copy))]:
        return Check(
            name,
            Result.FAILED,
            f"loads {stock[0]}",
            "Run `rocmfleet apply`, and look for another LD_LIBRARY_PATH.",
        )
    if not relevant:
        return Check(name, Result.NOT_CHECKED, "it loads none of the patched libraries")
    return Check(name, Result.PASSED, f"loads {relevant[0]}")


def patched_runtime(plan: Plan, facts: Inspection) -> Iterator[Check]:
    runtime = facts["runtime"]
    if not plan.desired.runtime:
        yield Check("patched runtime", Result.SKIPPED, "the profile has none")
    elif not plan.applied:
        yield Check("patched runtime", Result.NOT_CHECKED, NOT_APPLIED)
    elif runtime is None or basename(runtime["prefix"]) != plan.desired.runtime.name:
        yield Check("patched runtime", Result.FAILED, "it is not the active one", "Run `rocmfleet apply`.")
    else:
        condition = plan.snapshot.facts["runtime"]["condition"]
        altered = ", ".join(runtime["altered"][:3]) or (condition and condition["altered"])
        if altered:
            yield Check("runtime checksum", Result.FAILED, f"altered {altered}", "Run `rocmfleet apply`.")
        else:
            yield Check("runtime checksum", Result.PASSED, "every file matches the archive")
        yield loaded("patched runtime", runtime["loaded"], runtime, runtime["rocminfo_links"])
        for path, job in runtime["pythons"].items():
            yield loaded(f"PyTorch in {path}", job, runtime)


def unexamined() -> Check:
    return Check("present generation", Result.NOT_CHECKED, "the host can no longer be brought to it")


def passed_over(facts: Inspection) -> Iterator[Finding]:
    if facts["passed_over"]:
        yield Finding(
            Level.WARNING,
            f"The checks ran as {facts['user']}, because {facts['passed_over']}.",
            "They run code that users can write. Name an ordinary user as `checks.user`, or leave it out.",
        )


def judge(plan: Plan, facts: Inspection) -> list[Check | Finding]:
    return [
        *passed_over(facts),
        driver(plan),
        login_environment(plan, facts),
        environment(plan, "ssh environment", facts["ssh"], shell=False),
        *device_access(plan, facts),
        agents(plan, facts),
        library_kernels(plan),
        hip(plan, facts),
        *patched_runtime(plan, facts),
    ]
