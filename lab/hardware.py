"""Made-up GPUs: the files that amdgpu would put in /sys, complete enough for the real ROCr."""

from collections.abc import Sequence
from pathlib import Path

# PCI device id and KFD target version.
CARDS = {
    "gfx906": (0x66AF, 90006),
    "gfx908": (0x738C, 90008),
    "gfx90a": (0x740F, 90010),
    "gfx942": (0x74A1, 90402),
    "gfx950": (0x75A0, 90500),
    "gfx1010": (0x731F, 100100),
    "gfx1012": (0x7340, 100102),
    "gfx1030": (0x73BF, 100300),
    "gfx1031": (0x73DF, 100301),
    "gfx1032": (0x73FF, 100302),
    "gfx1036": (0x164E, 100306),
    "gfx1100": (0x744C, 110000),
    "gfx1101": (0x747E, 110001),
    "gfx1102": (0x7480, 110002),
    "gfx1103": (0x15BF, 110003),
    "gfx1151": (0x1586, 110501),
    "gfx1200": (0x7590, 120000),
    "gfx1201": (0x7550, 120001),
}
WITH_UUID = ("gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1200", "gfx1201")
INTEGRATED = ("gfx1036", "gfx1103", "gfx1151")
POWER_CAP = {"power1_cap": 211, "power1_cap_default": 211, "power1_cap_min": 150, "power1_cap_max": 242}
DEFAULTS = {
    "amdgpu": {
        "noretry": -1,
        "mtype_local": 0,
        "cwsr_enable": 1,
        "vm_fragment_size": -1,
        "gpu_recovery": -1,
        "runpm": -1,
        "ppfeaturemask": "0xfff7bfff",
        "lockup_timeout": "",
    },
    "ttm": {"pages_limit": 2097152},
}
TOPOLOGY = "devices/virtual/kfd/kfd/topology"
FIRST_GPU_ID = 4200
FIRST_SIMD = 1 << 31


def write(path: Path, text: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def rows(**values: int) -> str:
    return "\n".join(f"{name} {value}" for name, value in values.items())


def node_properties(card: str, node: int) -> str:
    device, target = CARDS[card]
    return "\n".join(
        [
            rows(cpu_cores_count=0, simd_count=72, mem_banks_count=1, caches_count=2, io_links_count=1),
            rows(
                simd_id_base=FIRST_SIMD, max_waves_per_simd=20, lds_size_in_kb=160 if card == "gfx950" else 64
            ),
            rows(wave_front_size=64 if target < 100000 else 32, array_count=4, simd_arrays_per_engine=2),
            rows(cu_per_simd_array=10, simd_per_cu=2, max_slots_scratch_cu=32, gfx_target_version=target),
            rows(
                vendor_id=0x1002,
                device_id=device,
                location_id=node << 8,
                domain=0,
                drm_render_minor=127 + node,
            ),
            rows(
                num_sdma_engines=2,
                num_sdma_queues_per_engine=8,
                num_cp_queues=24,
                max_engine_clk_fcompute=1750,
            ),
            rows(
                fw_version=150,
                capability=0x2280,
                sdma_fw_version=35,
                unique_id=(0xABC000 + node) * (card in WITH_UUID),
            ),
        ]
    )


def add_gpu(sysfs: Path, card: str, node: int) -> None:
    pci, folder = sysfs / f"bus/pci/devices/0000:{node:02x}:00.0", sysfs / TOPOLOGY / f"nodes/{node}"
    for name, value in {
        "vendor": "0x1002",
        "device": f"{CARDS[card][0]:#06x}",
        "class": "0x030000",
        "mem_info_vram_used": 1 << 24,
    }.items():
        write(pci / name, value)
    (pci / "driver").symlink_to("../../drivers/amdgpu")
    (pci / "subsystem").symlink_to("../../../pci")
    write(pci / "uevent", "DRIVER=amdgpu")
    if card not in INTEGRATED:
        for name, watts in POWER_CAP.items():
            write(pci / f"hwmon/hwmon{node}" / name, watts * 1_000_000)
    write(folder / "properties", node_properties(card, node))
    write(folder / "gpu_id", FIRST_GPU_ID + node)
    write(folder / "mem_banks/0/properties", rows(heap_type=1, size_in_bytes=6 << 30, width=192))
    write(folder / "io_links/0/properties", rows(type=2, node_from=node, node_to=0, weight=20, flags=1))
    write(
        folder.with_name("0") / f"io_links/{node - 1}/properties",
        rows(type=2, node_from=0, node_to=node, weight=20, flags=3),
    )
    for level in (1, 2):
        cache = rows(processor_id_low=FIRST_SIMD, level=level, size=16 * level, cache_line_size=128, type=9)
        write(folder / f"caches/{level - 1}/properties", cache + "\nsibling_map 1,0,0,0")


def make_sysfs(sysfs: Path, cards: Sequence[str]) -> None:
    topology = sysfs / TOPOLOGY
    write(topology / "generation_id", 1)
    write(topology / "system_properties", rows(platform_oem=0, platform_id=0, platform_rev=0))
    write(topology / "nodes/0/gpu_id", 0)
    write(
        topology / "nodes/0/properties",
        rows(cpu_cores_count=2, simd_count=0, mem_banks_count=1, io_links_count=len(cards)),
    )
    write(topology / "nodes/0/mem_banks/0/properties", rows(heap_type=0, size_in_bytes=16 << 30, width=64))
    for folder in ("class/kfd", "bus/pci/drivers/amdgpu", "devices/system/node/node0"):
        (sysfs / folder).mkdir(parents=True)
    (sysfs / "class/kfd/kfd").symlink_to("../../devices/virtual/kfd/kfd")
    for node, card in enumerate(cards, 1):
        add_gpu(sysfs, card, node)
    for module, parameters in DEFAULTS.items():
        write(sysfs / f"module/{module}/initstate", "live")
        for name, value in parameters.items():
            write(sysfs / f"module/{module}/parameters/{name}", value)
