"""GPU targets and their families. A target newer than these tables is still accepted."""

import re
from collections.abc import Collection

FAMILIES = {
    "gcn5": "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c",
    "cdna1": "gfx908",
    "cdna2": "gfx90a",
    "cdna3": "gfx940 gfx941 gfx942",
    "cdna4": "gfx950",
    "rdna1": "gfx1010 gfx1011 gfx1012 gfx1013",
    "rdna2": "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036",
    "rdna3": "gfx1100 gfx1101 gfx1102 gfx1103",
    "rdna3.5": "gfx1150 gfx1151 gfx1152 gfx1153",
    "rdna4": "gfx1200 gfx1201",
}
FAMILY_OF = {target: family for family, targets in FAMILIES.items() for target in targets.split()}
SERIES = {"gfx101": "rdna1", "gfx103": "rdna2", "gfx110": "rdna3", "gfx115": "rdna3.5", "gfx120": "rdna4"}
INTEGRATED = frozenset({"gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035", "gfx1036", "gfx1103"})
TARGET = re.compile(r"gfx([1-9][0-9]?)([0-9a-f])([0-9a-f])")

# PCI device ids, for a GPU whose driver is not up. From the kernel's pciidlist and pci.ids.
PCI_IDS = {
    "gfx900": "6860-6864 6867-686f 687f",
    "gfx902": "15d8 15dd",
    "gfx904": "69a0-69a3 69af",
    "gfx906": "66a0-66a4 66a7 66af",
    "gfx908": "7388 738c 738e 7390",
    "gfx90a": "7408 740c 740f 7410",
    "gfx90c": "15e7 1636 1638 164c",
    "gfx942": "74a0-74a2 74a5 74a9 74b5 74b9 74bd",
    "gfx950": "75a0 75a3",
    "gfx1010": "7310 7312 7318-731b 731e 731f",
    "gfx1011": "7360 7362",
    "gfx1012": "7340 7341 7347 734f",
    "gfx1013": "13db 13f9-13fc 13fe 143f",
    "gfx1030": "73a0-73a3 73a5 73a8 73a9 73ab-73af 73bf",
    "gfx1031": "73c0 73c1 73c3 73da-73df",
    "gfx1032": "73e0-73e3 73e8-73ed 73ef 73ff",
    "gfx1033": "1435 163f",
    "gfx1034": "7420-7424 743f",
    "gfx1035": "164d 1681",
    "gfx1036": "13c0 1506 164e",
    "gfx1100": "7448 744a 744c 745e",
    "gfx1101": "7461 7470 747e",
    "gfx1102": "73f0 7480 7481 7483 7487 7489 748b 7499",
    "gfx1103": "15bf 15c8 164f 1900 1901",
    "gfx1150": "150e",
    "gfx1151": "1586",
    "gfx1200": "7590",
    "gfx1201": "7550 7551",
}
TARGET_OF_DEVICE = {
    device: target
    for target, spans in PCI_IDS.items()
    for span in spans.split()
    for device in range(int(span[:4], 16), int(span[-4:], 16) + 1)
}


def name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def from_kfd(version: int) -> str:
    return name(version // 10000, version // 100 % 100, version % 100)


def from_override(value: str) -> str | None:
    """The target that a value of HSA_OVERRIDE_GFX_VERSION stands for, if ROCr can parse it."""
    match = re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,3})\.([0-9]{1,3})", value)
    if not match:
        return None
    major, minor, stepping = map(int, match.groups())
    return name(major, minor, stepping) if 0 < major < 64 and max(minor, stepping) < 256 else None


def as_override(target: str) -> str:
    return f"{int(target[3:-2])}.{int(target[-2], 16)}.{int(target[-1], 16)}"


def family(target: str) -> str:
    return FAMILY_OF.get(target) or SERIES.get(target[:-1], "")


def is_integrated(target: str) -> bool:
    return target in INTEGRATED or family(target) == "rdna3.5"


def matches(target: str, selector: str) -> bool:
    """A selector is a target, a family, or `apu`."""
    return selector in (target, family(target)) or (selector == "apu" and is_integrated(target))


def is_for(selectors: Collection[str], target: str) -> bool:
    """Whether a list of selectors takes in a target. An empty one is for every GPU."""
    return not selectors or any(matches(target, selector) for selector in selectors)
