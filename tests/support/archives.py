"""Small runtimes and sources to ship."""

import hashlib
import io
import subprocess
import tarfile
import tempfile
from functools import cache

LIBRARY = "lib/libhsa-runtime64.so.1"
# Stands in for amdgpu: DKMS treats it alike, and it builds in seconds.
MODULE = {
    "amdgpu/Makefile": b"obj-m := amdgpu.o\n",
    "amdgpu/amdgpu.c": b"#include <linux/module.h>\nstatic int noretry;\nmodule_param(noretry, int, 0444);\n"
    b'MODULE_DESCRIPTION("plain");\nMODULE_LICENSE("GPL");\n',
}


def module_patch(line):
    return (
        f'--- a/amdgpu/amdgpu.c\n+++ b/amdgpu/amdgpu.c\n@@ -4 +4 @@\n-MODULE_DESCRIPTION("plain");\n+{line}\n'
    )


@cache
def library(mark=1, soname="libhsa-runtime64.so.1"):
    """A real shared library whose `mark()` tells which one was loaded."""
    with tempfile.NamedTemporaryFile() as output:
        command = [
            "cc",
            "-shared",
            "-fPIC",
            "-nostdlib",
            f"-Wl,-soname,{soname}",
            "-o",
            output.name,
            "-xc",
            "-",
        ]
        subprocess.run(command, input=f"int mark(void) {{ return {mark}; }}".encode(), check=True)
        with open(output.name, "rb") as built:
            return built.read()


def member(name, kind=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(name)
    info.type = kind
    for key, value in fields.items():
        setattr(info, key, value)
    return info


def pack(path, files, *odd_members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, data in files.items():
            tar.addfile(member(name, size=len(data), mtime=1_700_000_000), io.BytesIO(data))
        for info in odd_members:
            tar.addfile(info, io.BytesIO())
    return hashlib.sha256(path.read_bytes()).hexdigest()


def runtime(fleet, mark=1, files=None, *odd_members):
    """The line of profile that ships it."""
    sha256 = pack(
        fleet.root / f"artifacts/{mark}.tar.gz",
        {LIBRARY: library(mark)} if files is None else files,
        *odd_members,
    )
    return f"runtime: {{archive: artifacts/{mark}.tar.gz, sha256: {sha256}}}\n"


def driver(fleet, line='MODULE_DESCRIPTION("patched");'):
    sha256 = pack(fleet.root / "sources/amdgpu.tar", MODULE)
    fleet.write("patches/describe.patch", module_patch(line))
    return f"driver: {{source: patched, archive: sources/amdgpu.tar, sha256: {sha256}, directory: amdgpu, patches: [patches/describe.patch]}}\n"


def loaded_mark(fleet, host):
    code = "import ctypes; print(ctypes.CDLL('libhsa-runtime64.so.1').mark())"
    return int(fleet.ssh(host, f'python3 -c "{code}"'))


def rocm(version, more=""):
    """The lines of profile for a release from the lab's mirror."""
    return f"rocm: {{version: {version}, source: amd, mirror: 'file:///srv/amd/rocm'{more}}}\nfixes: [gfx-override]\n"


def packaged_driver(version):
    return f"driver: {{source: amdgpu-dkms, version: {version}, mirror: 'file:///srv/amd/amdgpu'}}\n"
