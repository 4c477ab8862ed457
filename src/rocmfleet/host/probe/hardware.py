"""The GPUs, as the kernel shows them."""

from __future__ import annotations

import os

from rocmfleet.host.reading import link, names, peek

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.probe.records import LoadedModule, PciDevice

GPU_MODULES = ("amdgpu", "ttm", "amdttm")
KFD_NODES = "/sys/class/kfd/kfd/topology/nodes"
PCI_DEVICES = "/sys/bus/pci/devices"
AMD = "0x1002"


def kfd_nodes() -> dict[str, str]:
    """The text of each node's properties, by its number."""
    return {node: peek(f"{KFD_NODES}/{node}/properties") for node in names(KFD_NODES)}


def pci_devices() -> dict[str, PciDevice]:
    """AMD's devices, by address."""
    devices: dict[str, PciDevice] = {}
    for address in names(PCI_DEVICES):
        folder = f"{PCI_DEVICES}/{address}"
        if peek(folder + "/vendor") == AMD:
            driver = os.path.basename(link(folder + "/driver"))
            devices[address] = {
                "device": peek(folder + "/device"),
                "kind": peek(folder + "/class"),
                "driver": driver,
            }
    return devices


def loaded_module(module: str) -> LoadedModule:
    folder = f"/sys/module/{module}/parameters"
    parameters = {name: peek(f"{folder}/{name}") for name in names(folder)}
    return {"is_loaded": os.path.isdir("/sys/module/" + module), "parameters": parameters}


def memory_kib() -> int:
    words = peek("/proc/meminfo").split(None, 2)
    return int(words[1]) if words else 0


def device_nodes() -> list[str]:
    """The files that a program opens to compute."""
    render_nodes = ["/dev/dri/" + name for name in names("/dev/dri") if name.startswith("renderD")]
    return [path for path in ("/dev/kfd", *render_nodes) if os.path.exists(path)]
