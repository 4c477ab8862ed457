"""Reading kernel logs, rocminfo and workloads. The fixtures are written in the form of real output."""

import json
import tarfile

import pytest

from rocmfleet.fleet.workspace import artifacts
from rocmfleet.profile.model import Archive
from rocmfleet.verify import installation, kernel_log, rocminfo, workloads
from tests.support import archives, planning
from tests.support.archives import member

AT = "amdgpu 0000:03:00.0: amdgpu:"
PAGE_FAULT = f"[ %s] {AT} [gfxhub] page fault (src_id:0 ring:8 vmid:3 pasid:9)\n{AT} GCVM_L2_PROTECTION_FAULT_STATUS:0x0\n{AT} MORE_FAULTS: 0x1\n"
TIMEOUT = f"{AT} ring sdma0 timeout, signaled seq=1\n{AT} Starting sdma0 ring reset\n{AT} GPU reset begin!\n{AT} device wedged, but recovered\n"
FIRMWARE = f"{AT} Direct firmware load for amdgpu/navi10_sos.bin failed with error -2\n"


@pytest.mark.parametrize(
    ("log", "kinds", "result"),
    [
        (f"{AT} ring sdma0 uses VM inv eng 12 on hub 0", [], "passed"),
        (PAGE_FAULT % 5.0 + PAGE_FAULT % 5.001 + PAGE_FAULT % 90.0, ["page fault"] * 2, "failed"),
        (TIMEOUT * 2, ["ring timeout", "reset"] * 2, "failed"),
        (
            FIRMWARE + f"{AT} Fatal error during GPU init",
            ["missing firmware", "driver failed to start"],
            "failed",
        ),
        (FIRMWARE, ["missing firmware"], "passed"),
        (
            "amdgpu: Unknown symbol a (err -2)\namdgpu: Unknown symbol b (err -2)",
            ["module failed to load"],
            "failed",
        ),
        (
            "amdgpu: unknown parameter 'a' ignored\namdgpu: unknown parameter 'b' ignored",
            ["ignored parameter"] * 2,
            "passed",
        ),
    ],
)
def test_kernel_logs(log, kinds, result):
    assert [event.kind for event in kernel_log.events(log.splitlines())] == kinds
    judged = kernel_log.judge("log", log.splitlines())
    assert judged[0].result == result
    assert all(kind in str(judged) for kind in kinds)


def test_an_unreadable_log_is_no_pass():
    assert kernel_log.judge("log", None)[0].result == "not-checked"


def test_rocminfo_lists_gpus_only_and_the_chip_shows_an_override():
    agent = "*******\nAgent {}   \n*******\n  Name:   {}  \n  Device Type:   {}  \n  Chip ID:   {}(0x0)\n      Name:   amdgcn-amd-amdhsa--gfx11-generic\n"
    listed = [("Ryzen w/ Radeon", "CPU", 0), ("gfx1030", "GPU", 0x73DF), ("aie2", "DSP", 0)]
    output = "".join(agent.format(number, *one) for number, one in enumerate(listed, 1))
    assert list(map(str, rocminfo.agents(output))) == ["gfx1031 as gfx1030"]


def job(status=0, output="", **result):
    fine = {"on_gpu": True, "version": "2", "error": 1e-6, "tolerance": 1e-4, "seconds": 1.0, "speedup": 9.0}
    return {
        "status": status,
        "output": output or "RESULT " + json.dumps(fine | result),
        "seconds": 3,
        "stuck": False,
    }


def adviser(card="gfx1031"):
    return installation.adviser(planning.plan("fixes: [no-svm]", planning.host(card)))


@pytest.mark.parametrize(
    ("outcome", "result", "cause"),
    [
        (job(), "passed", ""),
        (job(1, error=0.5), "failed", "wrong answer"),
        (job(1, error=float("nan")), "failed", "wrong answer"),
        (job(1, on_gpu=False), "failed", "ran on the CPU"),
        (job(1, 'RESULT {"missing": "torch"}'), "not-checked", ""),
        (job(0, "nothing"), "failed", "error"),
        (job(-11), "failed", "error"),
        (job(None, "loading"), "failed", "hang"),
        (job(1, "RuntimeError: HIP error: invalid device function"), "failed", "no binary for this GPU"),
        (job(-6, "HSA_STATUS_ERROR_INVALID_ISA: x"), "failed", "invalid ISA"),
        (job(1, "Unable to open /dev/kfd read-write: Permission denied"), "failed", "permission"),
        (job(1, "torch.OutOfMemoryError: HIP out of memory"), "failed", "out of memory"),
    ],
)
def test_a_workloads_outcome(outcome, result, cause):
    check = workloads.judge_workload("workload conv2d", outcome, adviser())
    assert (check.result, check.cause or "") == (result, cause)


def test_only_untried_fixes_that_fit_the_host_are_offered():
    crash = job(-6, "hipErrorNoBinaryForGpu")
    assert "gfx-override" in adviser("gfx1031").crash("x", crash).hint
    assert "override" not in adviser("gfx1100").crash("x", crash).hint
    hint = adviser("gfx1010").crash("x", job(-6, "MEMORY_APERTURE_VIOLATION")).hint
    assert "rdna1-coarse-grain (an experiment)" in hint and "no-svm" not in hint


@pytest.mark.parametrize(
    ("slower", "leak", "expected"),
    [(0, 0, "passed passed"), (0.4, 0, "failed passed"), (0, 100 << 20, "passed failed")],
)
def test_a_soak_watches_speed_and_memory(slower, leak, expected):
    rounds = [
        {"jobs": {"workload eeg": job(seconds=1 + slower * n)}, "busy": {}, "log": [], "memory": 1 + leak * n}
        for n in range(9)
    ]
    asked = {"jobs": [{"name": "workload eeg", "source": "program"}]}
    results = {
        check.name: check.result
        for check in workloads.judge_soak(asked, {"count": 9, "rounds": rounds}, adviser())
    }
    assert f"{results['soak speed']} {results['soak memory']}" == expected


@pytest.mark.parametrize(
    ("odd", "phrase"),
    [
        ([member("/etc/x")], "outside its folder"),
        ([member("lib/../../x")], "outside its folder"),
        ([member("lib/up", tarfile.SYMTYPE, linkname="../..")], "links outside"),
        (
            [
                member("here", tarfile.SYMTYPE, linkname="."),
                member("up", tarfile.SYMTYPE, linkname="here/.."),
            ],
            "links outside",
        ),
        (
            [
                member("lib/a", tarfile.SYMTYPE, linkname=".."),
                member("lib/a/b", tarfile.SYMTYPE, linkname="../.."),
            ],
            "written through",
        ),
        ([member("shadow", tarfile.LNKTYPE, linkname="/etc/shadow")], "links outside"),
        ([member("kfd", tarfile.CHRTYPE)], "a device"),
        ([member(archives.LIBRARY)], "twice"),
    ],
)
def test_archives_that_are_refused(tmp_path, odd, phrase):
    sha256 = archives.pack(tmp_path / "a.tar", {archives.LIBRARY: b"x"}, *odd)
    assert phrase in artifacts.listing(Archive(tmp_path / "a.tar", sha256)).message


def test_an_archive_that_unpacks_past_the_limit_is_refused_at_its_header(tmp_path):
    (tmp_path / "a.tar").write_bytes(
        member("lib/huge.so", size=65 << 30).tobuf(tarfile.GNU_FORMAT) + bytes(1024)
    )
    assert (
        "over 64 GiB"
        in artifacts.listing(Archive(tmp_path / "a.tar", artifacts.checksum(tmp_path / "a.tar"))).message
    )


@pytest.mark.parametrize(
    ("log", "pids"),
    [
        ("amdgpu: [gfxhub] page fault (src_id:0, for process Web Content pid 7 thread web:cs0 pid 8)", [7]),
        ("amdgpu: [gfxhub] page fault (src_id:0)\namdgpu:  in process python pid 7 thread python pid 7", [7]),
        ("ring gfx timeout\nProcess information: process a pid 7 thread a pid 7\nGPU reset begin!", [7, 7]),
        ("ring gfx timeout\n[gfxhub] page fault (for process a pid 7 thread a pid 7)", [0, 7]),
        ("[1.0] ring gfx timeout\n[1.0]  Process a pid 7 thread a pid 7\n[900.0] GPU reset begin!", [7, 0]),
        (
            "] page fault (for process a pid 7 thread a pid 7)\n] page fault (for process b pid 9 thread b pid 9)",
            [7, 9],
        ),
    ],
)
def test_the_process_that_a_fault_is_blamed_on(log, pids):
    assert [event.pid for event in kernel_log.events(log.splitlines())] == pids
