"""This boot, and the kernels and images of the next one."""

from __future__ import annotations

import os
import time

from rocmfleet.host import paths
from rocmfleet.host.probe import platforms
from rocmfleet.host.reading import link, names, peek, read, read_bytes, signature, which

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.probe.records import KernelFacts, Stamp


def boot_id() -> str:
    return peek("/proc/sys/kernel/random/boot_id")


def booted_at() -> int:
    """When process 1 started, in nanoseconds as a file's time is."""
    ticks = peek("/proc/1/stat").rpartition(") ")[2].split()[19]
    since_boot = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - int(ticks) * 10**9 // os.sysconf("SC_CLK_TCK")
    return time.time_ns() - since_boot


def running_kernel() -> str:
    return peek("/proc/sys/kernel/osrelease")


def kernels() -> list[str]:
    """The versions that have a kernel in /boot and modules to go with it, in Debian's or Fedora's layout."""
    versions = [name[len("vmlinuz-") :] for name in names("/boot") if name.startswith("vmlinuz-")]
    return [
        kernel
        for kernel in versions
        if os.path.exists(f"/boot/vmlinuz-{kernel}")
        and os.path.getsize(f"/boot/vmlinuz-{kernel}")
        and os.path.exists(f"/lib/modules/{kernel}/modules.dep")
        and not os.path.exists(f"/boot/initrd-{kernel}")
    ]


def image_path(kernel: str) -> str:
    """Where a kernel's initramfs is, or would be."""
    debian, fedora = f"/boot/initrd.img-{kernel}", f"/boot/initramfs-{kernel}.img"
    for path in (debian, fedora):
        if os.path.exists(path):
            return path
    return debian if os.path.exists("/etc/debian_version") else fedora


def generator_of(kernel: str) -> str:
    return platforms.initramfs_generator(which, image_path(kernel), read("/usr/sbin/update-initramfs") or "")


def driver_path(kernel: str) -> str:
    """The amdgpu module that modprobe would load, relative to the kernel's module folder."""
    index = read_bytes(f"/lib/modules/{kernel}/modules.dep") or b""
    at = index.find(b"/amdgpu.ko")
    while at >= 0:
        start = index.rfind(b"\n", 0, at) + 1
        if b":" not in index[start:at]:  # After the colon come the modules that this one needs.
            return index[start : index.index(b":", at)].decode()
        at = index.find(b"/amdgpu.ko", at + 1)
    return ""


def is_built_in(kernel: str, module: str) -> bool:
    listing = read_bytes(f"/lib/modules/{kernel}/modules.builtin") or b""
    return f"/{module}.ko\n".replace("-", "_").encode() in listing.replace(b"-", b"_")


def patched_build(kernel: str) -> str:
    """The version under our DKMS name that is installed for a kernel; empty if there is none."""
    return link(f"{paths.DKMS_TREE}/kernel-{kernel}-{os.uname().machine}").partition("/")[0]


def stamp(path: str) -> Stamp | None:
    if not os.path.isfile(path):
        return None
    info = os.lstat(path)
    return {"signature": signature(path), "size": info.st_size, "mtime": info.st_mtime_ns}


def kernel_facts(kernel: str) -> KernelFacts:
    image, driver = image_path(kernel), driver_path(kernel)
    return {
        "image": image,
        "image_stamp": stamp(image),
        "generator": generator_of(kernel),
        "driver": driver,
        "driver_stamp": stamp(f"/lib/modules/{kernel}/{driver}"),
        "has_built_in_driver": not driver and is_built_in(kernel, "amdgpu"),
        "patched": patched_build(kernel),
        "has_headers": os.path.exists(f"/lib/modules/{kernel}/build"),
    }


def driver_sources() -> list[str]:
    """The versions under our DKMS name that have a whole source tree."""
    prefix = paths.DKMS_NAME + "-"
    trees = (name for name in names("/usr/src") if name.startswith(prefix))
    return [name[len(prefix) :] for name in trees if os.path.exists(f"/usr/src/{name}/dkms.conf")]


def forbids_rebuilds(settings: str) -> bool:
    """Whether the text of update-initramfs.conf says that images are never to be rebuilt."""
    return any(line.split()[:1] == ["update_initramfs=no"] for line in settings.split("\n"))
