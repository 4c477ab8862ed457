"""The workloads with the real PyTorch and ONNX Runtime, on the CPU."""

import json
import subprocess
import sys

import pytest

from rocmfleet.profile.model import PYTORCH_WORKLOADS
from rocmfleet.verify.installation import program
from tests.support.fleet import ROOT, shadow

pytestmark = pytest.mark.slow
SHARED = [sys.prefix, sys.base_prefix, ROOT / "lab/simulated_gpu"]


def share_python(host):
    """The folders around this interpreter, which may be under /root, are opened to the host's users."""
    host.run("chmod o+rx /root")
    shadow(host, "gpu-python", f'PYTHONPATH={SHARED[2]} exec {sys.executable} -B "$@"')


@pytest.mark.parametrize("name", PYTORCH_WORKLOADS)
def test_each_workload_is_repeatable_and_the_cpu_is_no_pass(name):
    done = subprocess.run(
        [sys.executable, "-", name, "cpu"],
        input=program("pytorch.py"),
        capture_output=True,
        text=True,
        check=False,
    )
    result = json.loads(done.stdout.removeprefix("RESULT"))
    assert (result["error"] <= result["tolerance"], result["on_gpu"], done.returncode) == (True, False, 1)


def test_five_hosts_get_five_verdicts_in_one_run(lab, fleet):
    hosts = lab.add(*[["gfx1010"]] * 5, shared=SHARED)
    fleet.enlist(hosts)
    for host, fault in zip(hosts, ("none", "abort", "hang", "wrong"), strict=False):
        share_python(host)
        host.run(f"echo {fault} > /lab/torch-fault")
    hosts[4].power_off()
    fleet.profile(
        "checks: {python: /usr/local/sbin/gpu-python, timeout: 60, workloads: [tensors, conv2d]}", gpu="rdna1"
    )

    result = fleet.json("verify", status=1, seconds=200)

    verdicts = [
        [check.get("cause", check["result"]) for check in host["checks"] if "workload" in check["name"]]
        for host in result.hosts.values()
    ]
    assert verdicts == [
        ["passed", "passed"],
        ["passed", "aperture violation"],
        ["passed", "hang"],
        ["passed", "wrong answer"],
        [],
    ]
    assert list(result.states.values()) == ["ok", "failed", "failed", "failed", "unreachable"]


def test_a_build_without_gpu_support_fails_and_says_where_each_operator_ran(lab, fleet):
    (host,) = lab.add(["gfx1100"], shared=SHARED)
    share_python(host)
    fleet.enlist([host])
    checks = f"checks: {{python: {sys.executable}, workloads: [eeg, onnx]}}\n"
    fleet.profile(checks + "onnx: {mode: auto}", gpu="rdna3")
    fleet.apply()

    found = {check["name"]: check for check in fleet.json("verify", status=1).host["checks"]}
    assert found["workload eeg"]["cause"] == found["workload onnx"]["cause"] == "ran on the CPU"
    assert "GroupQueryAttention on CPU; MatMul on CPU" in found["workload onnx"]["detail"]

    fleet.profile(checks.replace("eeg, ", "") + "onnx: {mode: cpu-only}", gpu="rdna3")
    assert "the mode is cpu-only" in fleet.json("rollout", "-y").out
