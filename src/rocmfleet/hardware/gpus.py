"""The GPUs of one host."""

from collections.abc import Mapping
from dataclasses import dataclass

from rocmfleet.hardware import targets
from rocmfleet.host.probe.records import PciDevice

UNKNOWN = "unknown"
GPU_CLASSES = ("0x03", "0x12")  # Display controllers and processing accelerators.


@dataclass(frozen=True)
class Gpu:
    gfx: str
    pci: str
    device: int
    driver: str = "amdgpu"
    node: int | None = None
    """Its KFD node, CPU nodes counted; None if the driver has not brought it up."""
    uuid: str = ""
    wave_size: int = 0
    lds_bytes: int = 0

    def __str__(self) -> str:
        return f"{self.gfx} at {self.pci}"

    @property
    def for_compute(self) -> bool:
        """Not one that was set aside for a virtual machine, nor one too old for amdgpu."""
        return self.node is not None or self.driver in ("", "amdgpu")


def from_node(node: int, text: str) -> Gpu | None:
    rows = (line.split() for line in text.splitlines())
    values = {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdecimal()}
    if not values.get("simd_count"):
        return None
    device, location = values.get("device_id", 0), values.get("location_id", 0)
    version = values.get("gfx_target_version")
    return Gpu(
        gfx=targets.from_kfd(version) if version else targets.TARGET_OF_DEVICE.get(device, UNKNOWN),
        pci=f"{values.get('domain', 0):04x}:{location >> 8:02x}:{location >> 3 & 31:02x}.{location & 7}",
        device=device,
        node=node,
        uuid=f"GPU-{values['unique_id']:016x}" if values.get("unique_id") else "",
        wave_size=values.get("wave_front_size", 0),
        lds_bytes=values.get("lds_size_in_kb", 0) * 1024,
    )


def from_pci(address: str, device: PciDevice) -> Gpu | None:
    if not device["kind"].startswith(GPU_CLASSES):
        return None
    number = int(device["device"], 16)
    return Gpu(targets.TARGET_OF_DEVICE.get(number, UNKNOWN), address, number, device["driver"])


def detect(nodes: Mapping[str, str], pci: Mapping[str, PciDevice]) -> tuple[Gpu, ...]:
    """In KFD's order, which is the order that ROCr counts in; then those that only PCI knows."""
    up = [gpu for n in sorted(nodes, key=int) if (gpu := from_node(int(n), nodes[n]))]
    placed = {gpu.pci for gpu in up}
    down = [gpu for at in sorted(pci) if at not in placed and (gpu := from_pci(at, pci[at]))]
    return (*up, *down)
