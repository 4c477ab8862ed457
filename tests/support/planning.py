"""Planning for a made-up host, with no connection."""

import json
import tempfile
from functools import cache
from pathlib import Path

from lab.hardware import CARDS, node_properties
from rocmfleet.fixes.fix import catalogue
from rocmfleet.plan import planner
from rocmfleet.plan.goals import Apply
from rocmfleet.plan.snapshot import Snapshot
from rocmfleet.profile import document
from rocmfleet.profile.library import Library

KERNEL = "6.12.1-amd64"
NOWHERE = Path(tempfile.gettempdir()) / "no-such-fleet"
ANSWERS = {
    "modinfo": "\nnoretry:int\nmtype_local:int\nvm_fragment_size:int\nppfeaturemask:hexint\ngpu_recovery:int\npages_limit:ulong\n",
    "image": json.dumps({"signature": "1:50000000:3:3", "whole": True, "files": {}, "driver": ""}),
    "space": str(10 << 30),
    "grub": '{"obstacle": "", "links": true}',
    "build": '{"sha256": "' + "a" * 64 + '", "rocm": "6.1.2"}',
    "archive": '{"folders": ["lib"], "is_sdk": false, "space": 1}',
    "runtime": "absent",
    "secure-boot": "off",
    "resolve": '{"arriving": {}, "problem": ""}',
    "url": "KEY",
}


@cache
def fixes():
    return catalogue(NOWHERE)


def kernel_fact(version=KERNEL, driver="kernel/drivers/gpu/amdgpu.ko"):
    return {f"kernel {version}": f"/boot/initrd.img-{version}\n1:50000000:3:3\n{driver}\n1:1:1:1\n\nheaders"}


def host(*cards, rocm="6.1.2", **more):
    facts = {
        "boot-id": "one",
        "running": KERNEL,
        "machine": "x86_64",
        "os-release": "ID=ubuntu\nVERSION_ID=24.04\nVERSION_CODENAME=noble",
        "memory": "MemTotal: 65000000 kB",
        "tools": "mkinitramfs update-grub apt-get",
        "kfd 0": "cpu_cores_count 8\nsimd_count 0",
        "live amdgpu": "\nnoretry=-1\nmtype_local=0\nppfeaturemask=0xfff7bfff",
        **kernel_fact(),
    }
    for node, card in enumerate(cards, 1):
        facts[f"kfd {node}"] = node_properties(card, node)
        facts[f"pci 0000:{node:02x}:00.0"] = f"{CARDS[card][0]:#x} 0x030000 amdgpu"
    return facts | ({"rocm /opt/rocm": f"/opt/rocm-{rocm}\n{rocm}-1\n"} if rocm else {}) | more


def profile(text):
    return Library(NOWHERE, fixes()).amended("test", document.parse("test.yaml", text))


def plan(text, facts, known_fixes=None, **answers):
    known = known_fixes or fixes()
    goal = Apply(Library(NOWHERE, known).amended("test", document.parse("test.yaml", text)), known)
    facts = dict(facts)
    while (found := planner.plan(goal, Snapshot(facts))).questions:
        facts |= {one: (ANSWERS | answers).get(one.split()[0], "") for one in found.questions}
    return found


def said(found):
    return "\n".join(f"{one.level}: {one.message} {one.hint}" for one in found.findings)


def verdict(found):
    return "harmful" if found.held else "no effect" if "without effect" in said(found) else "applied"
