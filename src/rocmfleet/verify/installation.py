"""The installation checks. One that does not apply is skipped with its reason; it never passes."""

import json
import re
from collections.abc import Iterator, Mapping
from importlib.resources import files
from posixpath import basename
from typing import Any

from rocmfleet.host import paths
from rocmfleet.plan import devices, overrides
from rocmfleet.plan.goals import Apply
from rocmfleet.plan.judgement import Situation
from rocmfleet.plan.planner import Plan
from rocmfleet.plan.results import Check, Finding
from rocmfleet.profile.model import Profile
from rocmfleet.verify import kernel_log, rocminfo
from rocmfleet.verify.failures import CANNOT_START, WRONG, Adviser, result_of

Facts = Mapping[str, Any]
NOT_APPLIED = "the profile has not been applied yet"


def program(name: str) -> str:
    return (files("rocmfleet.workloads") / name).read_text()


def rocm_of(plan: Plan) -> str:
    return plan.snapshot.rocm.version if plan.snapshot.rocm else ""


def effective_targets(plan: Plan, masks: tuple[str, ...] = (devices.MASK, devices.HIP_MASK)) -> list[str]:
    up = [gpu for gpu in plan.snapshot.gpus if gpu.node is not None]
    env = plan.desired.env
    return [overrides.effective_target(gpu, env, rocm_of(plan)) for gpu in devices.visible(up, env, masks)]


def adviser(plan: Plan) -> Adviser:
    snapshot, goal = plan.snapshot, plan.goal
    running = snapshot.kernels.get(snapshot.running)
    host = Situation(
        snapshot.gpus, rocm_of(plan), snapshot.running, "dkms" if running and running.uses_dkms else "in-tree"
    )
    untried = (
        {name: fix for name, fix in goal.catalogue.items() if name not in goal.profile.fixes}
        if isinstance(goal, Apply)
        else {}
    )
    return Adviser(host, untried)


def question(plan: Plan, profile: Profile) -> str:
    desired = plan.desired
    request = {
        "user": profile.checks.user,
        "seconds": profile.checks.timeout,
        "names": [*desired.env, *desired.prepend],
        "users": desired.users,
        "pythons": desired.pythons,
        "maps": program("loaded.py") if desired.runtime else "",
        "hip": program("check.hip"),
        "targets": sorted(set(effective_targets(plan))),
    }
    return "inspect " + json.dumps(request)


def driver(plan: Plan) -> Check:
    """Needs only the probe, so `status` makes it too."""
    gpus = [gpu for gpu in plan.snapshot.gpus if gpu.for_compute]
    down = [
        f"{gpu} has no {'KFD node' if gpu.driver else 'driver bound'}" for gpu in gpus if gpu.node is None
    ]
    if gpus and not down:
        return Check("driver", "passed", f"bound, with a KFD node for {', '.join(map(str, gpus))}")
    if down and any(check.name == "amdgpu module" for check in plan.checks):
        return Check("driver", "awaiting-reboot", "; ".join(down))
    hint = (
        f"The cause may be that {plan.blacklists[0]}."
        if plan.blacklists
        else "Read `dmesg | grep amdgpu` on the host."
    )
    return Check("driver", "failed", "; ".join(down) or "the host shows no AMD GPU", hint)


def environment(plan: Plan, name: str, found: Mapping[str, str | None] | None, *, shell: bool) -> Check:
    wanted, prepend = plan.desired.env, plan.desired.prepend if shell else {}
    if not wanted and not prepend:
        return Check(name, "skipped", "the profile sets no variables")
    if not plan.applied:
        return Check(name, "not-checked", NOT_APPLIED)
    if found is None:
        return Check(
            name,
            "not-checked" if shell else "skipped",
            "no login could be made" if shell else "the host was not reached over SSH",
        )
    wrong = [
        f"{key} is {'unset' if found[key] is None else 'another value'}"
        for key, value in wanted.items()
        if found[key] != value
    ]
    wrong += [
        f"{key} lacks {one}"
        for key, folders in prepend.items()
        for one in folders
        if one not in (found[key] or "").split(":")
    ]
    hint = (
        "Look at the user's own start-up files."
        if shell
        else "sshd needs `UsePAM yes`, and pam_env in its PAM stack."
    )
    if wrong:
        return Check(name, "failed", "; ".join(wrong), "Run `rocmfleet apply`." if plan.changes else hint)
    return Check(name, "passed", f"has {', '.join([*wanted, *prepend])}")


def device_access(plan: Plan, facts: Facts) -> Iterator[Check]:
    if not plan.desired.users:
        yield Check("access", "skipped", "the profile names no users")
    for user in plan.desired.users:
        name, denied = f"access for {user}", facts["denied"][user]
        if denied is None:
            yield Check(name, "failed", "there is no such user", "Create the account.")
        elif "/dev/kfd" not in facts["devices"]:
            yield Check(name, "not-checked", "there is no /dev/kfd")
        elif denied:
            yield Check(
                name, "failed", f"cannot open {', '.join(denied)}", "Run `rocmfleet apply`.", "permission"
            )
        else:
            yield Check(name, "passed", f"can open {', '.join(facts['devices'])}")


def tool_check(plan: Plan, facts: Facts, name: str, tool: str) -> Check | None:
    """The answer for a tool that is absent, could not reach the GPU, or did not exit 0."""
    job = facts.get(tool)
    if job is None:
        return Check(name, "skipped", f"{'hipcc' if tool == 'hip' else tool} is not installed")
    if job["status"] == 0:
        return None
    if facts["denied"][facts["user"]]:
        return Check(
            name,
            "not-checked",
            f"{facts['user']} may not open the GPU",
            "Set `checks.user` to one of `users`.",
        )
    if "wrong answer" in job["output"]:
        return adviser(plan).failure(name, WRONG, job["output"].strip().splitlines()[-1])
    return adviser(plan).crash(name, job)


def agents(plan: Plan, facts: Facts) -> Check:
    if early := tool_check(plan, facts, "rocminfo", "rocminfo"):
        return early
    found, expected = rocminfo.agents(facts["rocminfo"]["output"]), effective_targets(plan, (devices.MASK,))
    listed = ", ".join(map(str, found)) or "no GPU"
    if found and sorted(agent.name for agent in found) == sorted(expected):
        return Check("rocminfo", "passed", f"lists {listed}")
    if found and not plan.applied:
        return Check("rocminfo", "not-checked", f"lists {listed}; {NOT_APPLIED}")
    return Check(
        "rocminfo",
        "failed",
        f"lists {listed}, not {', '.join(expected) or 'a GPU'}",
        "Look for a stray override or device mask.",
    )


def hip(plan: Plan, facts: Facts) -> Check:
    if early := tool_check(plan, facts, "HIP program", "hip"):
        return early
    if done := re.search(r"computed on [1-9].*", facts["hip"]["output"]):
        return Check("HIP program", "passed", f"compiled, and {done[0]}")
    return Check("HIP program", "not-checked", "it exited without a result")


def library_kernels(plan: Plan) -> Check:
    name, found = "library kernels", plan.snapshot.rocm
    if not found or not found.blas_targets:
        return Check(name, "skipped", "rocBLAS is not installed")
    needed = sorted(set(effective_targets(plan)))
    if not needed or not plan.applied:
        return Check(name, "not-checked", NOT_APPLIED if needed else "no GPU is up")
    if lacking := [target for target in needed if target not in found.blas_targets]:
        return Check(
            name,
            "failed",
            f"rocBLAS has none for {', '.join(lacking)}",
            "Use the fix `gfx-override`, or a release that supports this GPU.",
        )
    return Check(name, "passed", f"rocBLAS has them for {', '.join(needed)}")


def loaded(name: str, job: Facts, runtime: Facts, also: str = "") -> Check:
    """From the process's own maps."""
    if job["status"] == 127:
        return Check(name, "not-checked", job["output"].strip()[-300:], CANNOT_START)
    mapped = result_of(job, {"mapped": list}).get("mapped")
    if mapped is None:
        return Check(
            name,
            "failed",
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
            "failed",
            f"loads {stock[0]}",
            "Run `rocmfleet apply`, and look for another LD_LIBRARY_PATH.",
        )
    if not relevant:
        return Check(name, "not-checked", "it loads none of the patched libraries")
    return Check(name, "passed", f"loads {relevant[0]}")


def patched_runtime(plan: Plan, facts: Facts) -> Iterator[Check]:
    runtime = facts.get("runtime")
    if not plan.desired.runtime:
        yield Check("patched runtime", "skipped", "the profile has none")
    elif not plan.applied:
        yield Check("patched runtime", "not-checked", NOT_APPLIED)
    elif runtime is None or basename(runtime["prefix"]) != plan.desired.runtime.name:
        yield Check("patched runtime", "failed", "it is not the active one", "Run `rocmfleet apply`.")
    else:
        condition = plan.snapshot["runtime " + plan.desired.runtime.name]
        if runtime["altered"] or condition != "intact":
            yield Check(
                "runtime checksum",
                "failed",
                f"altered {', '.join(runtime['altered'][:3])}" if runtime["altered"] else condition,
                "Run `rocmfleet apply`.",
            )
        else:
            yield Check("runtime checksum", "passed", "every file matches the archive")
        yield loaded("patched runtime", runtime["loaded"], runtime, runtime["rocminfo"])
        for path, job in facts["pythons"].items():
            yield loaded(f"PyTorch in {path}", job, runtime)


def passed_over(facts: Facts) -> Iterator[Finding]:
    if facts["passed_over"]:
        yield Finding(
            "warning",
            f"The checks ran as {facts['user']}, because {facts['passed_over']}.",
            "They run code that users can write. Name an ordinary user as `checks.user`, or leave it out.",
        )


def judge(plan: Plan, facts: Facts) -> list[Check | Finding]:
    return [
        *passed_over(facts),
        driver(plan),
        environment(plan, "login environment", facts["login"], shell=True),
        environment(plan, "ssh environment", facts["ssh"], shell=False),
        *device_access(plan, facts),
        agents(plan, facts),
        library_kernels(plan),
        hip(plan, facts),
        *patched_runtime(plan, facts),
        *kernel_log.judge("kernel log", facts["log"]),
    ]
