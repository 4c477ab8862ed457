import os
import subprocess
import tarfile

import pytest

from lab.images import TOOLS
from rocmfleet.host import paths
from tests.support import archives
from tests.support.archives import LIBRARY, library, member
from tests.support.fleet import fingerprint

BUNDLE = "/home/student1/venv/lib/python3.13/site-packages/torch/lib"
# As in a real wheel: an unversioned file that is found through RPATH, hard-linked from a cache.
WHEEL = f"""
mkdir -p {BUNDLE} /home/student1/venv/bin /home/student1/cache && cd /home/student1
rm -f cache/stock {BUNDLE}/libhsa-runtime64.so && cat > cache/stock && ln cache/stock {BUNDLE}/libhsa-runtime64.so
ln -sf /usr/bin/python3 venv/bin/python && echo 'home = /usr/bin' > venv/pyvenv.cfg
echo 'import ctypes; mark = ctypes.CDLL(__path__[0] + "/lib/libhsa-runtime64.so").mark()' > {BUNDLE}/../__init__.py
chown -R student1: . && chmod 755 .
"""
TORCH_MARK = "/home/student1/venv/bin/python -B -c 'import torch; print(torch.mark)'"
PROJECT = {
    "one/CMakeLists.txt": b"cmake_minimum_required(VERSION 3.16)\nproject(one C)\n"
    b"add_library(hsa-runtime64 SHARED mark.c)\nset_target_properties(hsa-runtime64 PROPERTIES SOVERSION 1)\n"
    b"target_compile_definitions(hsa-runtime64 PRIVATE TENS=${TENS})\ninstall(TARGETS hsa-runtime64)\n"
    b'execute_process(COMMAND id -un OUTPUT_VARIABLE who)\nmessage(STATUS "built by ${who}")\n',
    "one/mark.c": b"int mark(void) { return TENS + 0; }\n",
}
PATCH = "--- a/mark.c\n+++ b/mark.c\n@@ -1 +1 @@\n-int mark(void) { return TENS + %s; }\n+int mark(void) { return TENS + 2; }\n"


def test_the_linker_prefers_it_and_a_running_job_survives_a_switch(fleet, host):
    for folder in ("/usr/lib/x86_64-linux-gnu", "/opt/rocm-6.2.4/lib"):
        host.run(f"mkdir -p {folder}; cat > {folder}/libhsa-runtime64.so.1", library(0))
    host.run("ln -s rocm-6.2.4 /opt/rocm; echo /opt/rocm/lib > /etc/ld.so.conf.d/10-rocm.conf; ldconfig")
    found = fingerprint(host)
    fleet.profile(archives.runtime(fleet, 1))
    fleet.apply()
    assert archives.loaded_mark(fleet, host) == 1
    assert "/opt/rocm-patched" in host.run("ldconfig -p | grep -m1 libhsa")
    assert fleet.ssh(host, "echo $LD_LIBRARY_PATH:$ROCM_PATH") == "/opt/rocm-patched/lib:\n"
    code = (
        "import ctypes; l = ctypes.CDLL('libhsa-runtime64.so.1'); print(flush=True); input(); print(l.mark())"
    )
    with subprocess.Popen(
        host.command(f'python3 -c "{code}"'), stdin=-1, stdout=-1, text=True, env={"PATH": os.defpath}
    ) as job:
        job.stdout.readline()
        for mark in range(2, 9):
            fleet.profile(archives.runtime(fleet, mark))
            fleet.apply()
        assert job.communicate("\n")[0] == "1\n"
    assert archives.loaded_mark(fleet, host) == 8
    assert len(host.run(f"ls {paths.RUNTIMES}").split()) == 6

    back = fleet.json("rollback", "-y")
    assert [change["action"] for change in back.host["changes"]] == ["link", "run"]
    assert archives.loaded_mark(fleet, host) == 7
    fleet.run("remove", "-y")
    assert archives.loaded_mark(fleet, host) == 0
    assert fingerprint(host) == found


def test_files_are_roots_with_no_special_bits_and_an_sdk_sets_rocm_path(fleet, host):
    files = {
        f"rocr/{name}": library() for name in (LIBRARY, "lib/libamdhip64.so", "include/hip/hip_runtime.h")
    }
    fleet.profile(archives.runtime(fleet, 1, files, member("rocr/bin/hipcc", mode=0o6777, uid=1001)))
    fleet.apply()

    assert host.run(f"stat -c '%a %U' {paths.RUNTIME}/bin/hipcc") == "755 root\n"
    assert fleet.ssh(host, "echo $ROCM_PATH") == "/opt/rocm-patched\n"
    host.run(f"ldconfig; touch {paths.RUNTIME}/bin/hipcc")
    fleet.assert_converged()


@pytest.mark.parametrize(
    ("files", "odd", "said"),
    [
        ({}, [member("../../etc/cron.d/x")], "outside its folder"),
        ({}, [member("lib/out", tarfile.SYMTYPE, linkname="/etc"), member("lib/out/x")], "links outside"),
        ({"lib/libc.so.6": library(1, "libc.so.6")}, [], "holds libc.so.6"),
        ({".info/version": b"5.7.1-98\n"}, [], "built for ROCm 5.7.1"),
    ],
)
def test_a_bad_archive_is_refused_before_the_switch(fleet, host, files, odd, said):
    host.run("mkdir -p /opt/rocm/.info; echo 6.2.4-139 > /opt/rocm/.info/version")
    found = fingerprint(host)
    fleet.profile("env: {A: b}\n" + archives.runtime(fleet, 1, {LIBRARY: library(), **files}, *odd))

    result = fleet.apply(status=1)

    assert (result.host["state"], said in result.out) == ("refused", True)
    assert fingerprint(host) == found


def test_an_archive_that_changes_after_it_was_checked_is_refused_by_the_host(fleet, host):
    fleet.profile(archives.runtime(fleet))
    with fleet.start("apply") as asking:
        asking.stderr.read(len("Change"))
        archives.pack(fleet.root / "artifacts/1.tar.gz", {LIBRARY: library(2)})
        assert "arrived with sha256" in asking.communicate("y\n")[0]
    assert host.run("ls /opt") == ""


def test_a_runtime_for_a_newer_glibc_is_refused(fleet, host, tmp_path):
    source = b'int puts(const char*); int mark(void) { return puts("x"); }'
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "lib", "-xc", "-"], input=source, check=True)
    future = (tmp_path / "lib").read_bytes().replace(b"GLIBC_2.2.5", b"GLIBC_2.9.9")
    fleet.profile(archives.runtime(fleet, 1, {LIBRARY: future}))

    assert "GLIBC_2.9.9" in fleet.apply(status=1).out
    assert host.run("ls /opt") == ""


def test_a_wheel_is_made_to_use_it_reversibly(fleet, host):
    host.run(WHEEL, library(0))
    found = fingerprint(host, "/home/student1")
    fleet.profile(archives.runtime(fleet) + "pythons: [/home/student1/venv]")

    fleet.apply()
    assert host.run(TORCH_MARK) == "1\n"
    assert host.path("/home/student1/cache/stock").read_bytes() == library(0)
    assert fleet.json("verify").checks["PyTorch in /home/student1/venv"] == "passed"

    host.run(WHEEL, library(0))
    assert fleet.json("plan").targets == ["/home/student1/venv"]
    assert fleet.json("verify", status=1).checks["PyTorch in /home/student1/venv"] == "failed"
    fleet.apply()
    fleet.run("rollback", "-y")
    assert host.run(TORCH_MARK) == "0\n"
    assert fingerprint(host, "/home/student1") == found


def test_a_users_link_is_not_followed_as_root(fleet, host):
    host.run(WHEEL, library(0))
    host.run(f"mkdir /srv/lib; mv {BUNDLE}/* /srv/lib; rmdir {BUNDLE}; ln -s /srv/lib {BUNDLE}")
    found = fingerprint(host, "/srv")
    fleet.profile(archives.runtime(fleet) + "pythons: [/home/student1/venv]")

    assert "a link that a user controls" in fleet.apply(status=1).out
    assert fingerprint(host, "/srv") == found


def test_a_recipe_is_built_once_and_shipped(lab, fleet):
    (builder,), (host,) = lab.add(["gfx1031"], image=TOOLS), lab.add(["gfx1031"])
    fleet.enlist([builder, host])
    commit = builder.run("""
        mkdir /srv/two && cd /srv/two && git init -q && touch two.txt
        printf 'cmake_minimum_required(VERSION 3.16)\\nproject(two NONE)\\ninstall(FILES two.txt DESTINATION share)\\n' > CMakeLists.txt
        git add . && git -c user.name=lab -c user.email=lab@localhost commit -qm two && git rev-parse HEAD && chown -R admin: .""").strip()
    sha256 = archives.pack(fleet.root / "sources/one.tar.gz", PROJECT)
    fleet.write(
        "recipes/mine.yaml",
        f"""
        rocm: 6.2.4
        components:
          - {{name: one, archive: sources/one.tar.gz, sha256: {sha256}, patches: [one.patch], flags: [-DTENS=40]}}
          - {{name: two, git: /srv/two, ref: {commit}}}
    """,
    )
    fleet.write("recipes/one.patch", PATCH % 1)
    fleet.profile("runtime: {build: mine}")

    assert "rocmfleet build mine" in fleet.apply(status=1).out
    failed = fleet.run("build", "--on=ws001", status=1).out
    assert "one.patch does not apply" in failed and "Hunk #1 FAILED" in failed

    fleet.write("recipes/one.patch", PATCH % 0)
    assert "Built: artifacts/builds/mine-debian13" in fleet.run("build", "--on=ws001").out
    assert "Already built" in fleet.run("build", "mine", "--on=ws002").out
    assert any("built by admin" in log.read_text() for log in fleet.root.glob("artifacts/builds/*.log"))
    fleet.apply()
    assert archives.loaded_mark(fleet, host) == 42
    assert host.run(f"ls {paths.RUNTIME}/share") == "two.txt\n"

    host.run("mkdir -p /opt/rocm/.info; echo 6.4.0 > /opt/rocm/.info/version")
    assert "is for ROCm 6.2.4, and the host has 6.4.0" in fleet.run("plan", status=1).out
