import pytest

from lab.images import TOOLS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(7200)]

# Out of the kernel's tree, the trace header has to be found beside the sources.
PATCH = """\
--- a/drivers/gpu/drm/amd/amdgpu/amdgpu_trace.h
+++ b/drivers/gpu/drm/amd/amdgpu/amdgpu_trace.h
@@ -1 +1 @@
-#define TRACE_INCLUDE_PATH ../../drivers/gpu/drm/amd/amdgpu
+#define TRACE_INCLUDE_PATH .
--- a/drivers/gpu/drm/amd/amdgpu/amdgpu_drv.c
+++ b/drivers/gpu/drm/amd/amdgpu/amdgpu_drv.c
@@ -1 +1 @@
-MODULE_DESCRIPTION(DRIVER_DESC);
+MODULE_DESCRIPTION(DRIVER_DESC " (patched)");
"""
FETCH = """
cd /var/tmp && apt-get update -qq && apt-get download -qq linux-source-6.12
dpkg -x linux-source*.deb . && tar -xf usr/src/linux-source-6.12.tar.xz --wildcards '*/drivers/gpu/drm/amd'
tar -c linux-source-6.12 | gzip -1 > amd.tar.gz && rm -r linux-source* usr && sha256sum amd.tar.gz
"""


def test_the_real_amdgpu_is_built_with_a_patch_and_rolled_back(lab, fleet):
    (host,) = lab.add(["gfx1010"], image=TOOLS)
    fleet.enlist([host], step_timeout=7200)
    sha256 = host.run(FETCH).split()[-2]
    fleet.write("amd.tar.gz", host.path("/var/tmp/amd.tar.gz").read_bytes())
    fleet.write("amdgpu.patch", PATCH)
    driver = f"driver: {{source: patched, archive: amd.tar.gz, sha256: {sha256}, patches: [amdgpu.patch]}}"
    fleet.profile(driver + "\nfixes: [vm-defaults]", gpu="rdna1")
    describe = "modinfo -k $(ls /lib/modules) -F description amdgpu"

    assert fleet.apply(seconds=7200).host["state"] == "reboot-pending"
    assert host.run(describe) == "AMD GPU (patched)\n"
    fleet.assert_converged()
    fleet.run("rollback", "-y")
    assert host.run(describe) == "AMD GPU\n"
