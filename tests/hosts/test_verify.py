"""`verify` with child processes that really abort and hang."""

import json
import subprocess

import pytest
from junitparser import JUnitXml

from tests.support.fleet import eventually, shadow

CHECK = "checks: {timeout: 3, user: student1, commands: {project: 'sh /lab/job'}}\nusers: [student1]"
JOBS = (
    '[ "$(id -un)" = student1 ]; setsid sleep 601 &',
    "echo 'Queue aborting with error : HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION'; kill -ABRT $$",
    "trap '' TERM; setsid sleep 602 & sleep 603",
    "echo 'Memory access fault by GPU node-1. Reason: Page not present'; echo '[ 7.0] amdgpu: [gfxhub] page fault (src_id:0)' >> /run/lab/kernel.log; exit 1",
)


def test_each_host_gets_its_own_verdict_and_nothing_is_left_running(lab, fleet):
    hosts = lab.add(*[["gfx1031"]] * 5)
    fleet.enlist(hosts)
    fleet.profile(CHECK)
    fleet.apply()
    for host, job in zip(hosts, JOBS, strict=False):
        host.run("cat > /lab/job; chmod 666 /run/lab/kernel.log", job.encode())
    hosts[4].power_off()

    result = fleet.json("verify", "--junit=out.xml", "--html=out.html", status=1)

    causes = [
        [check["cause"] for check in host["checks"] if check["result"] == "failed"]
        for host in result.hosts.values()
    ]
    assert causes == [[], ["aperture violation"], ["hang"], ["page not present", "page fault"], []]
    assert list(result.states.values()) == ["ok", "failed", "failed", "failed", "unreachable"]
    assert not any(host.run("pgrep -u student1 || true") for host in hosts[:4])
    assert JUnitXml.fromfile(str(fleet.root / "out.xml")).failures == 4
    assert "aperture violation" in (fleet.root / "out.html").read_text()

    fleet.write("before.json", result.out)
    hosts[1].run("echo true > /lab/job")
    after = fleet.run("verify", "-l", "ws002,ws004", "--compare=before.json", status=1).out
    assert "ws002 command project failed (aperture violation) passed" in " ".join(after.split())
    assert "kernel log: 1 x page fault" in after


def test_what_cannot_be_checked_is_never_a_pass(fleet, host):
    fleet.profile("checks: {workloads: [conv2d]}")
    shadow(host, "dmesg", "exit 1")
    result = fleet.json("verify", status=3)
    assert result.host["state"] == "unverified"
    assert result.checks["workload conv2d"] == result.checks["kernel log"] == "not-checked"
    assert {"name": "rocminfo", "detail": "rocminfo is not installed"} in result.host["skipped"]

    with subprocess.Popen(host.command("exec 3</dev/kfd; echo; exec cat"), stdin=-1, stdout=-1) as job:
        job.stdout.readline()
        assert fleet.json("verify", status=3).host["state"] == "deferred"


def test_a_loaded_module_with_no_gpu_node_fails(fleet, host):
    host.run("rm -r /sys/class/kfd/kfd/topology/nodes/1")
    fleet.profile()
    assert fleet.json("status", status=1).checks["driver"] == "failed"


def test_firmware_versions_are_reported(fleet, host):
    host.run(
        "printf 'Package: firmware-amd-graphics\\nStatus: install ok installed\\nVersion: 20250410-2\\n' >> /var/lib/dpkg/status"
    )
    fleet.profile()
    assert fleet.json("status").host["firmware"] == "firmware-amd-graphics 20250410-2"


def test_a_soak_survives_a_dropped_connection_and_a_killed_run(fleet, host):
    fleet.profile("checks: {commands: {count: 'echo >> /tmp/rounds'}}")

    def rounds():
        return len(host.run("cat /tmp/rounds 2>/dev/null || true"))

    with fleet.start("verify", "--soak=8s") as first:
        eventually(rounds)
        first.kill()
    with fleet.start("verify", "--soak=8s", "--json") as second:
        seen = rounds()
        eventually(lambda: rounds() > seen + 6 and host.run("pgrep -f 'sshd.*admin@' || true"))
        host.run("pkill -f '^sshd.*admin' || true")
        (report,) = json.loads(second.communicate()[0])["hosts"].values()

    checks = {check["name"]: check for check in report["checks"]}
    assert checks["command count"]["detail"] == f"exit status 0 ({rounds()} rounds)"
    assert checks["soak memory"]["result"] == "passed"
    assert host.run("ls /run | grep soak || true") == ""


def test_a_refused_host_still_reports_its_kernel_log(fleet, host):
    host.run("echo 'amdgpu: Fatal error during GPU init' >> /run/lab/kernel.log")
    fleet.profile(gpu="rdna4")
    result = fleet.json("verify", status=1)
    assert (result.host["state"], result.checks["kernel log"]) == ("refused", "failed")


@pytest.mark.parametrize(
    "printed", ["{a}", '{"on_gpu": true}', '{"on_gpu": true, "version": "2", "error": "x"}']
)
def test_a_workload_that_prints_nonsense_fails_plainly(fleet, host, printed):
    shadow(host, "odd-python", f"echo 'RESULT {printed}'")
    fleet.profile("checks: {python: /usr/local/sbin/odd-python, workloads: [tensors]}")
    assert fleet.json("verify", status=1).checks["workload tensors"] == "failed"
