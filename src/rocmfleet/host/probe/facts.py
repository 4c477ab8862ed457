"""The probe itself, which puts the other modules' readings together."""

from __future__ import annotations

import os

from rocmfleet.host import paths, server
from rocmfleet.host.probe import boot, configuration, hardware, menus, platforms, software
from rocmfleet.host.reading import read, which

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.probe.records import Facts, Reading
    from rocmfleet.host.records import ProbeRequest


def has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


def os_release() -> dict[str, str]:
    return platforms.os_release(read("/etc/os-release") or "")


def gather(package_names: list[str]) -> Facts:
    release = os_release()
    manager = platforms.package_manager(which, release)
    modprobe_files, login_scripts = configuration.foreign_files()
    named_files = configuration.named_files()
    return {
        "state": read(paths.STATE),
        "boot_id": boot.boot_id(),
        "running": boot.running_kernel(),
        "booted_at": boot.booted_at(),
        **menus.boot_menu(),
        "machine": os.uname().machine,
        "os": release,
        "memory_kib": hardware.memory_kib(),
        "has_systemd": has_systemd(),
        "has_setfacl": bool(which("setfacl")),
        "kfd_nodes": hardware.kfd_nodes(),
        "pci": hardware.pci_devices(),
        "modules": {module: hardware.loaded_module(module) for module in hardware.GPU_MODULES},
        "kernels": {kernel: boot.kernel_facts(kernel) for kernel in boot.kernels()},
        "images_are_frozen": boot.forbids_rebuilds(read("/etc/initramfs-tools/update-initramfs.conf") or ""),
        "driver_sources": boot.driver_sources(),
        "package_manager": manager,
        "apt_sources": software.apt_sources() if manager == "apt" else {},
        "packages": software.packages(manager, package_names),
        "named_files": named_files,
        "modprobe_files": modprobe_files,
        "login_scripts": login_scripts,
        "obstacles": configuration.obstacles(named_files, {**modprobe_files, **login_scripts}),
        "installations": software.installations(),
        "distro_blas_targets": software.distro_blas_targets(),
        "runtime": software.runtime_facts(),
    }


def probe(request: ProbeRequest) -> Reading:
    """Read the host, and answer the questions that are sure to come up."""
    return {"facts": gather(request["package_names"]), "answers": server.answer(request["questions"])}
