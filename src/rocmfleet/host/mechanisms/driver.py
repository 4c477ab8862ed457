"""A patched amdgpu module, through DKMS so that it follows kernel upgrades."""

from __future__ import annotations

import glob
import os
import re
from typing import Sequence

from rocmfleet.host import paths
from rocmfleet.host.errors import HostError
from rocmfleet.host.probe import facts, firmware
from rocmfleet.host.probe.boot import driver_path, kernels, patched_build, running_kernel
from rocmfleet.host.reading import names, read, read_bytes, which
from rocmfleet.host.records import State
from rocmfleet.host.store import originals
from rocmfleet.host.store import state as store
from rocmfleet.host.system import archive, files, patches, trees
from rocmfleet.host.system.commands import attempt, run, tail
from rocmfleet.host.wire import progress

UBUNTU_CERTIFICATE, DKMS_CERTIFICATE = "/var/lib/shim-signed/mok/MOK.der", "/var/lib/dkms/mok.pub"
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
    """The certificate that DKMS signs with, if Secure Boot demands one and it is not enrolled; else empty."""
    if not firmware.enforces_signatures():
        return ""
    settings = ["/etc/dkms/framework.conf.d/" + name for name in names("/etc/dkms/framework.conf.d")]
    text = "\n".join(read(path) or "" for path in ("/etc/dkms/framework.conf", *settings))
    release = facts.os_release()
    is_ubuntu = "ubuntu" in (release.get("ID"), *release.get("ID_LIKE", "").split())
    chosen: list[str] = re.findall(r"^mok_certificate=[\"']?([^\"'\s]+)", text, re.MULTILINE)
    path = chosen[-1] if chosen else (UBUNTU_CERTIFICATE if is_ubuntu else DKMS_CERTIFICATE)
    tested = attempt("mokutil", "--test-key", path).output if os.path.exists(path) else ""
    return "" if re.search("is already (enrolled|in db)", tested) else path


def is_from_dkms(module: str) -> bool:
    """Whether a module's path, relative to its kernel's folder, is not one that the kernel came with."""
    return bool(module) and not module.startswith("kernel/")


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


def is_built(name: str, kernel: str) -> bool:
    return bool(names(f"{paths.DKMS_TREE}/{name}/{kernel}/{os.uname().machine}/module"))


def build(state: State, name: str, next_kernel: str) -> None:
    """Build a source before any kernel is touched, so that a failure changes no module.

    Only the kernel that boots next has to take it. Another that cannot, or has no headers, keeps its own.
    """
    others = [kernel for kernel in kernels() if os.path.exists(f"/lib/modules/{kernel}/build")]
    for kernel in dict.fromkeys([next_kernel, *others]):
        if is_built(name, kernel):
            continue
        progress(f"building amdgpu for {kernel}")
        status, output, errors = attempt(*dkms("build", name, "-k", kernel), limit="slow")
        if status and kernel == next_kernel:
            log = read(f"{paths.DKMS_TREE}/{name}/build/make.log") or ""
            faults = "\n".join(line for line in log.splitlines() if "error" in line.lower())
            if name not in map(patched_build, kernels()):
                discard(state, name)
            raise HostError(
                f"The module did not build for {kernel}:\n{tail(faults or errors or output)}",
                "The present module was left in place. Correct the source or its patches.",
            )


def uninstall(kernel: str) -> None:
    """DKMS 2.8.7 exits 1 after an uninstall that has worked, so its link to the build decides."""
    outcome = attempt(*dkms("uninstall", patched_build(kernel), "-k", kernel), limit="slow")
    if patched_build(kernel):
        raise HostError(
            f"dkms did not uninstall the module of {kernel}:\n{tail(outcome.errors or outcome.output)}",
            "Fix that on the host, then run again.",
        )


def displace(kernel: str) -> None:
    """Have a kernel load its own module again, without the help of DKMS, which may have archived that one.

    The archive stays as it is, so that `dkms uninstall` still works once it has been mended.
    """
    module = f"/lib/modules/{kernel}/{driver_path(kernel)}"
    archives = f"{os.path.dirname(paths.DKMS_TREE)}/*/original_module/{glob.escape(kernel)}"
    archived = glob.glob(archives + "/**/amdgpu.ko*", recursive=True)
    stock = next((path for path in sorted(archived) if not path.endswith(".origin")), "")
    if stock and read_bytes(stock) == read_bytes(module):
        return
    originals.keep_entry(module)
    files.discard(module)
    if stock:
        files.copy(stock, f"{os.path.dirname(module)}/{os.path.basename(stock)}")
    run("depmod", kernel, limit="slow")


def install(name: str, kernel: str) -> None:
    # Without --force, DKMS declines a module that is not newer, and exits 0.
    run(*dkms("install", name, "--force", "-k", kernel), limit="slow")
    run("depmod", kernel, limit="slow")
    loads = run("modinfo", "-k", kernel, "-n", "amdgpu").strip()
    built = f"{paths.DKMS_TREE}/{name}/{kernel}/{os.uname().machine}/module/{os.path.basename(loads)}"
    if read_bytes(loads) != read_bytes(built):
        raise HostError(
            f"DKMS reported success, but {kernel} would still load {loads}.",
            "Look for an override in /etc/depmod.d, or another DKMS package with amdgpu.",
        )


def choose(state: State, name: str | None) -> None:
    """Install this build for each kernel that has it, and go back to the stock module for the others."""
    if name and name not in versions():  # A failed trial returns to a source whose builds were dropped.
        build(state, name, running_kernel())
    for kernel in kernels():
        if patched_build(kernel) in state["drivers"]:
            uninstall(kernel)
        if name and is_built(name, kernel):
            install(name, kernel)
        elif os.path.isdir(paths.DKMS_TREE):
            run("depmod", kernel, limit="slow")
    # DKMS builds the highest version that it knows for a new kernel, so it may know only this one.
    for other in versions():
        if other != name and other in state["drivers"]:
            forget(other)


def forget(name: str) -> None:
    """Have DKMS drop a version and its builds. Its status is no more to be trusted than an uninstall's."""
    outcome = attempt(*dkms("remove", name, "--all"), limit="slow")
    if name in versions():
        raise HostError(f"dkms did not remove {name}:\n{tail(outcome.errors or outcome.output)}")


def complete_packaged(_: State, kernel: str) -> None:
    """Give a kernel the module of amdgpu-dkms, whose script builds for the running and the newest alone."""
    if not is_from_dkms(driver_path(kernel)):
        attempt("dkms", "autoinstall", "-k", kernel, limit="slow")
    if not is_from_dkms(driver_path(kernel)):
        raise HostError(
            f"amdgpu-dkms is installed, but {kernel}, which boots next, has no build of it.",
            f"Run `dkms autoinstall -k {kernel}` to see why.",
        )


def versions() -> list[str]:
    return [name for name in names(paths.DKMS_TREE) if os.path.islink(f"{paths.DKMS_TREE}/{name}/source")]


def prune(state: State, needed: list[str]) -> None:
    """Delete our sources that no kernel uses and no kept generation needs."""
    for name in set(state["drivers"]).difference(map(patched_build, kernels())):
        if name not in needed:
            discard(state, name)
        elif name in versions():
            forget(name)
