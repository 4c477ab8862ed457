"""This boot, and the kernels, images and menu of the next one."""

from __future__ import annotations

import os

from rocmfleet.host import paths
from rocmfleet.host.probe import platforms
from rocmfleet.host.reading import link, names, peek, read, read_bytes, signature, which

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.probe.records import KernelFacts, Stamp

MENU_LINES = ("menuentry ", "submenu ", "linux", "set default=")


def boot_id() -> str:
    return peek("/proc/sys/kernel/random/boot_id")


def running_kernel() -> str:
    return peek("/proc/sys/kernel/osrelease")


def kernels() -> list[str]:
    """The versions that have a kernel in /boot and modules to go with it."""
    versions = [name[len("vmlinuz-") :] for name in names("/boot") if name.startswith("vmlinuz-")]
    return [kernel for kernel in versions if os.path.exists(f"/lib/modules/{kernel}/modules.dep")]


def image_path(kernel: str) -> str:
    """Where a kernel's initramfs is, or would be."""
    debian, fedora = f"/boot/initrd.img-{kernel}", f"/boot/initramfs-{kernel}.img"
    for path in (debian, fedora):
        if os.path.exists(path):
            return path
    return debian if os.path.exists("/etc/debian_version") else fedora


def generator_of(kernel: str) -> str:
    return platforms.initramfs_generator(which, image_path(kernel))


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
        "patched": patched_build(kernel),
        "has_headers": os.path.exists(f"/lib/modules/{kernel}/build"),
    }


def driver_sources() -> list[str]:
    """The versions under our DKMS name that have a whole source tree."""
    prefix = paths.DKMS_NAME + "-"
    trees = (name for name in names("/usr/src") if name.startswith(prefix))
    return [name[len(prefix) :] for name in trees if os.path.exists(f"/usr/src/{name}/dkms.conf")]


def menu() -> str:
    """The lines of GRUB's menu that say which kernel boots."""
    lines = (read(paths.GRUB_CONFIG) or "").split("\n")
    return "\n".join(line for line in lines if line.lstrip().startswith(MENU_LINES))


def menu_environment() -> str:
    return read(paths.GRUB_ENV) or read("/boot/grub2/grubenv") or ""


def forbids_rebuilds(settings: str) -> bool:
    """Whether the text of update-initramfs.conf says that images are never to be rebuilt."""
    return any(line.split()[:1] == ["update_initramfs=no"] for line in settings.split("\n"))
