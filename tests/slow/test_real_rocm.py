"""Debian's real ROCm packages, and the real ROCr built from source, on a simulated KFD."""

import subprocess

import pytest

from lab.images import ROCM, TOOLS
from tests.support import archives
from tests.support.fleet import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(7200)]
PROFILE = """
rocm: {version: 6.1.2, source: distro, packages: [rocminfo]}
fixes: [rdna1-coarse-grain]
accept_risk: [rdna1-coarse-grain]
users: [admin]
"""
LOADED = "LD_DEBUG=libs rocminfo 2>&1 | grep 'calling init.*libhsa-runtime'"


def compile_on(builder, name, flags):
    source = (ROOT / "lab/simulated_gpu" / name).read_bytes()
    builder.run(f"cc -xc - -o /run/out -I/usr/include/libdrm {flags}", source)
    return builder.path("/run/out").read_bytes()


def simulate_kfd(builder, host):
    host.run("cat > /usr/lib/lab-kfd.so", compile_on(builder, "driver.c", "-shared -fPIC"))
    host.run(
        "cat > /usr/local/bin/pools; chmod +x /usr/local/bin/pools",
        compile_on(builder, "pools.c", "-lhsa-runtime64"),
    )
    host.run("echo /usr/lib/lab-kfd.so > /etc/ld.so.preload")


def allocations(fleet, host):
    """What the kernel was asked for, for each pool."""
    output = fleet.ssh(host, "HSA_FORCE_FINE_GRAIN_PCIE=1 LAB_SHOW_FLAGS=1 pools")
    return {tuple(part.splitlines()[:2]) for part in output.split("pool ")[1:]}


def test_from_a_bare_host_to_packages_a_patched_runtime_and_a_module(lab, fleet):
    (builder,) = lab.add(["gfx1030"], image=ROCM)
    (rdna1,), (rdna2,) = lab.add(["gfx1010"]), lab.add(["gfx1030"], image=TOOLS)
    fleet.enlist([builder, rdna1, rdna2], ["rdna2", "rdna1", "rdna2"])
    fleet.profile(PROFILE + archives.driver(fleet), "rdna1", "rdna1")
    fleet.profile(PROFILE, "rdna2", "rdna2")
    assert "libhsa-runtime64" not in rdna1.run("ldconfig -p") and not rdna1.path("/usr/sbin/dkms").exists()

    fleet.run("build", "--on=ws001", seconds=3600)
    assert "+libhsa-runtime64-1 6.1.2" in fleet.run("plan", "-l", "ws002").out
    fleet.apply("-l", "ws002,ws003", seconds=3600)
    assert not any(host["changes"] for host in fleet.apply("-l", "ws002,ws003").hosts.values())
    for host in (rdna1, rdna2):
        simulate_kfd(builder, host)

    assert "/opt/rocm-patched/lib/" in fleet.ssh(rdna1, LOADED)
    assert rdna1.run("modinfo -k $(ls /lib/modules | tail -1) -F description amdgpu") == "patched\n"
    checks = fleet.json("verify", "-l", "ws002", status=3).checks
    assert checks["rocminfo"] == checks["patched runtime"] == checks["runtime checksum"] == "passed"
    patched = {host.name: allocations(fleet, host) for host in (rdna1, rdna2)}
    fleet.profile(PROFILE.replace("[rdna1-coarse-grain]", "[]"), "rdna2", "rdna2")
    fleet.apply("-l", "ws003")
    stock = allocations(fleet, rdna2)
    assert {("gpu-fine", "vram coherent"), ("cpu-fine", "system coherent")} <= stock
    assert patched["ws003"] == stock
    assert patched["ws002"] == stock - {("gpu-fine", "vram coherent")} | {("gpu-fine", "vram coarse")}

    fleet.profile(PROFILE.replace("[rdna1-coarse-grain]", "[]") + "driver: in-tree", "rdna1", "rdna1")
    fleet.apply("-l", "ws002", seconds=3600)
    assert allocations(fleet, rdna1) == stock
    fleet.run("rollback", "-y", "-l", "ws002", seconds=3600)
    assert allocations(fleet, rdna1) == patched["ws002"]
    fleet.run("rollback", "-y", "--to=0", "-l", "ws002", seconds=3600)
    assert (
        rdna1.run(
            "ldconfig -p | grep -c hsa-runtime || true; modinfo -k $(ls /lib/modules | tail -1) -F description amdgpu"
        )
        == "0\nAMD GPU\n"
    )


def test_rocminfo_repeats_the_override_and_the_hip_program_compiles(lab, fleet):
    (host,) = lab.add(["gfx1031"], image=ROCM)
    fleet.enlist([host])
    simulate_kfd(host, host)
    fleet.profile("rocm: {version: 6.1}\nfixes: [gfx-override]\nusers: [admin]\nchecks: {timeout: 90}")
    fleet.apply()

    checks = {check["name"]: check for check in fleet.json("verify", status=1).host["checks"]}

    assert checks["rocminfo"]["detail"] == "lists gfx1031 as gfx1030"
    assert checks["HIP program"]["result"] == "failed", "nothing runs on the simulated GPU"
    source = (ROOT / "src/rocmfleet/workloads/check.hip").read_bytes()
    compiled = subprocess.run(
        host.command("cd /run; cat > c.hip; PATH=/usr/bin hipcc --offload-arch=gfx1030 c.hip -o c"),
        input=source,
        check=False,
    )
    assert compiled.returncode == 0
