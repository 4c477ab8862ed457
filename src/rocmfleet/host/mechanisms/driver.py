"""A patched amdgpu module, through DKMS so that it follows kernel upgrades."""

from __future__ import annotations

import os
import re
from typing import Sequence

from rocmfleet.host import paths
from rocmfleet.host.errors import HostError
from rocmfleet.host.probe.boot import driver_path, kernels, patched_build
from rocmfleet.host.reading import names, read, read_bytes, which
from rocmfleet.host.records import State
from rocmfleet.host.store import state as store
from rocmfleet.host.system import archive, files, patches, trees
from rocmfleet.host.system.commands import attempt, run, tail
from rocmfleet.host.wire import progress

SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
CERTIFICATES = ("/var/lib/shim-signed/mok/MOK.der", "/var/lib/dkms/mok.pub")
CONFIGURATION = """\
PACKAGE_NAME="{package}"
PACKAGE_VERSION="{name}"
BUILT_MODULE_NAME[0]="amdgpu"
BUILT_MODULE_LOCATION[0]="{directory}"
DEST_MODULE_LOCATION[0]="/updates/dkms"
MAKE[0]="make -C $kernel_source_dir M=$dkms_tree/{package}/{name}/build/{directory} modules"
CLEAN="true"
AUTOINSTALL="yes"
"""


def unenrolled_certificate() -> str:
    """DKMS's certificate, if Secure Boot is on and it has yet to be enrolled; otherwise empty."""
    if (read_bytes(SECURE_BOOT) or b"")[-1:] != b"\x01":
        return ""
    settings = ["/etc/dkms/framework.conf.d/" + name for name in names("/etc/dkms/framework.conf.d")]
    text = "\n".join(read(path) or "" for path in ("/etc/dkms/framework.conf", *settings))
    chosen = re.findall(r"^mok_certificate=[\"']?([^\"'\s]+)", text, re.MULTILINE)[-1:]
    existing = [path for path in chosen or CERTIFICATES if os.path.exists(path)]
    for path in existing:
        if re.search("is already (enrolled|in db)", attempt("mokutil", "--test-key", path).output):
            return ""
    return existing[0] if existing else CERTIFICATES[-1]


def source_folder(name: str) -> str:
    return f"/usr/src/{paths.DKMS_NAME}-{name}"


def dkms(action: str, name: str, *more: str) -> tuple[str, ...]:
    return ("dkms", action, "-m", paths.DKMS_NAME, "-v", name, *more)


def unpack(state: State, name: str, sha256: str, directory: str, patch_list: Sequence[Sequence[str]]) -> None:
    """Receive a source tree, patch it, and put it where DKMS looks."""
    store.sweep(state)
    with store.scratch(state, "/usr/src") as folder:
        os.mkdir(folder + "/new")
        with archive.received(sha256, folder) as file:
            archive.unpack(file, folder + "/new")
        tree = archive.top_folder(folder + "/new", (directory.partition("/")[0],))
        patches.apply_all(tree, patch_list)
        text = CONFIGURATION.format(package=paths.DKMS_NAME, name=name, directory=directory)
        files.write(tree + "/dkms.conf", text.encode())
        trees.place(tree, source_folder(name), f"{paths.SOURCE_MANIFESTS}/{name}")
        store.record(state, state["drivers"], name)


def discard(state: State, name: str) -> None:
    """Delete a source of ours, and what DKMS has built from it."""
    if which("dkms") and os.path.isdir(f"{paths.DKMS_TREE}/{name}"):
        attempt(*dkms("remove", name, "--all"), limit="slow")
    files.discard_tree(f"{paths.DKMS_TREE}/{name}")
    manifest = f"{paths.SOURCE_MANIFESTS}/{name}"
    if os.path.exists(manifest):
        trees.remove(source_folder(name), manifest)
    else:
        trees.remove_unlisted(source_folder(name), source_folder(name) + "/dkms.conf")
    store.forget(state["drivers"], name)


def build(state: State, name: str) -> None:
    """Build a source for every kernel before any is touched, so that a failure changes no module."""
    for kernel in kernels():
        if names(f"{paths.DKMS_TREE}/{name}/{kernel}/{os.uname().machine}/module"):
            continue
        progress(f"building amdgpu for {kernel}")
        status, output, errors = attempt(*dkms("build", name, "-k", kernel), limit="slow")
        if status:
            log = read(f"{paths.DKMS_TREE}/{name}/build/make.log") or ""
            faults = "\n".join(line for line in log.splitlines() if "error" in line.lower())
            if name not in map(patched_build, kernels()):
                discard(state, name)
            raise HostError(
                f"The module did not build for {kernel}:\n{tail(faults or errors or output)}",
                "The present module was left in place. Correct the source or its patches.",
            )


def choose(state: State, name: str | None) -> None:
    """Install this build for every kernel, or with none go back to the stock module."""
    for kernel in kernels():
        if patched_build(kernel) != name and patched_build(kernel) in state["drivers"]:
            run(*dkms("uninstall", patched_build(kernel), "-k", kernel), limit="slow")
        if name:
            if patched_build(kernel):
                run(*dkms("uninstall", name, "-k", kernel), limit="slow")
            # Without --force, DKMS declines a module that is not newer, and exits 0.
            run(*dkms("install", name, "--force", "-k", kernel), limit="slow")
        run("depmod", kernel, limit="slow")
        loads = run("modinfo", "-k", kernel, "-n", "amdgpu").strip()
        built = f"{paths.DKMS_TREE}/{name}/{kernel}/{os.uname().machine}/module/{os.path.basename(loads)}"
        if name and read_bytes(loads) != read_bytes(built):
            raise HostError(
                f"DKMS reported success, but {kernel} would still load {loads}.",
                "Look for an override in /etc/depmod.d, or another DKMS package with amdgpu.",
            )
    # DKMS builds the highest version that it knows for a new kernel, so it may know only this one.
    for other in versions():
        if other != name and other in state["drivers"]:
            run(*dkms("remove", other, "--all"), limit="slow")


def require_packaged(_: State) -> None:
    """Check that amdgpu-dkms gave every kernel a module. Its script can exit 0 with none built."""
    for kernel in kernels():
        if driver_path(kernel).startswith("kernel/"):
            raise HostError(
                f"amdgpu-dkms is installed, but {kernel} would still load its own module.",
                f"Look at `dkms status`, and run `dkms autoinstall -k {kernel}`.",
            )


def versions() -> list[str]:
    return [name for name in names(paths.DKMS_TREE) if os.path.islink(f"{paths.DKMS_TREE}/{name}/source")]


def prune(state: State, needed: list[str]) -> None:
    """Delete our sources that no kernel uses and no kept generation needs."""
    for name in set(state["drivers"]).difference(map(patched_build, kernels())):
        if name not in needed:
            discard(state, name)
        elif name in versions():
            run(*dkms("remove", name, "--all"), limit="slow")
