"""Planning for a made-up host, with no connection."""

import json
import tempfile
from functools import cache, partial
from pathlib import Path

from lab.hardware import CARDS, node_properties
from rocmfleet.fixes.fix import catalogue
from rocmfleet.host.mechanisms.modprobe import parse_types
from rocmfleet.host.store import state
from rocmfleet.plan import planner
from rocmfleet.plan.model.artifacts import Artifacts, Build, Listing
from rocmfleet.plan.model.goals import Apply
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.plan.settling import settle
from rocmfleet.profile import document
from rocmfleet.profile.library import Library

KERNEL = "6.12.1-amd64"
NOWHERE = Path(tempfile.gettempdir()) / "no-such-fleet"
TYPES = (
    "noretry:int mtype_local:int vm_fragment_size:int ppfeaturemask:hexint gpu_recovery:int pages_limit:ulong"
)
IMAGE = {"signature": "image", "whole": True, "files": {}, "driver": ""}
# By the name of the host's function. One that is callable gets the question's arguments.
ANSWERS = {
    "module_info": {"exists": True, "types": parse_types(TYPES.replace(" ", "\n"))},
    "loaded_module": {"is_loaded": False, "parameters": {}},
    "read_image": IMAGE,
    "free_bytes": 10 << 30,
    "support": {"obstacle": "", "links": True},
    "runtime_condition": {"is_present": False, "altered": "", "additions": []},
    "unenrolled_certificate": "",
    "preview": {"arriving": {}, "problem": ""},
    "fetch_key": "KEY",
    "gpu_users": [],
    "holder": "",
    "obstacle": "",
    "has_udev": True,
    "read_cap": {
        "device": "0x73df",
        "is_offered": True,
        "now": 211e6,
        "minimum": 150e6,
        "maximum": 242e6,
        "default": 211e6,
    },
    "search_folder": "",
    "account": {"exists": True, "is_local": True, "gid": 1, "gpu_groups": {"render": False, "video": True}},
    "service": {"is_running": False, "variables": {}},
    "survey": {"has_bundle": True, "stale": [], "trouble": None},
    "find_dependents": {"mentions": {}, "sourced": {}, "opaque": []},
}


class Built(Artifacts):
    def listing(self, sha256):
        return Listing(["lib"], is_sdk=False, space=1)

    def build(self, recipe, platform):
        return Build("a" * 64, "6.1.2")

    def has_commit(self, commit):
        return True


@cache
def fixes():
    return catalogue(NOWHERE)


def kernel(version=KERNEL, driver="kernel/drivers/gpu/amdgpu.ko"):
    facts = {
        "image": f"/boot/initrd.img-{version}",
        "image_stamp": {"signature": "image", "size": 50_000_000, "mtime": 3},
        "generator": "initramfs-tools",
        "driver": driver,
        "driver_stamp": {"signature": "module", "size": 1, "mtime": 1},
        "has_built_in_driver": False,
        "patched": "",
        "has_headers": True,
    }
    return {version: facts}


def package(name, version, status="installed"):
    return {"name": name, "version": version, "status": status, "is_held": False}


def installation(prefix, version=None, blas_targets=()):
    return {"prefix": prefix, "version": version, "blas_targets": list(blas_targets)}


def foreign(texts):
    return {path: {"text": text, "first_name": path, "audience": "everyone"} for path, text in texts.items()}


def pci(device, kind="0x030000", driver=""):
    return {"device": device, "kind": kind, "driver": driver}


def stored(**parts):
    for generation in parts.get("generations", {}).values():
        generation.update(last_proven=0, commit="")
    return json.dumps(state.empty() | parts)


def host(*cards, rocm="6.1.2", **more):
    """The facts of an Ubuntu host. A map in `more` adds to that fact, and anything else replaces it."""
    live = {"noretry": "-1", "mtype_local": "0", "ppfeaturemask": "0xfff7bfff"}
    facts = {
        "state": None,
        "boot_id": "one",
        "booted_at": 10,
        "running": KERNEL,
        "cmdline": "",
        "machine": "x86_64",
        "os": {"ID": "ubuntu", "VERSION_ID": "24.04", "VERSION_CODENAME": "noble"},
        "memory_kib": 65_000_000,
        "has_systemd": False,
        "has_setfacl": False,
        "kfd_nodes": {"0": "cpu_cores_count 8\nsimd_count 0"},
        "pci": {},
        "modules": {"amdgpu": {"is_loaded": True, "parameters": live}},
        "kernels": kernel(),
        "boot_loader": "grub",
        "boot_menu": "",
        "boot_environment": "",
        "boot_entries": {},
        "images_are_frozen": False,
        "driver_sources": [],
        "package_manager": "apt",
        "apt_sources": {},
        "packages": [],
        "named_files": {},
        "modprobe_files": {},
        "login_scripts": foreign({"/etc/environment": ""}),
        "obstacles": {},
        "installations": {"/opt/rocm": installation(f"/opt/rocm-{rocm}", f"{rocm}-1")} if rocm else {},
        "distro_blas_targets": [],
        "runtime": {
            "active": "",
            "condition": None,
            "is_occupied": False,
            "is_cached": False,
            "recorded": [],
        },
    }
    for node, card in enumerate(cards, 1):
        facts["kfd_nodes"][str(node)] = node_properties(card, node)
        facts["pci"][f"0000:{node:02x}:00.0"] = pci(f"{CARDS[card][0]:#06x}", driver="amdgpu")
    for key, value in more.items():
        facts[key] = facts[key] | value if isinstance(facts[key], dict) else value
    return facts


def settled(decide, facts, **answers):
    """Make a decision about a host that gives these answers, and otherwise the usual ones."""

    def answer(question):
        given = (ANSWERS | answers)[question.function.rpartition(".")[2]]
        return given(**question.as_record()["arguments"]) if callable(given) else given

    return settle(
        decide, Snapshot(facts), Built(), lambda asked: {question: answer(question) for question in asked}
    )


def plan(text, facts, known_fixes=None, **answers):
    known = known_fixes or fixes()
    goal = Apply(Library(NOWHERE, known).amended("test", document.parse("test.yaml", text)), known)
    return settled(partial(planner.plan, goal), facts, **answers)


def said(decision):
    return "\n".join(f"{finding.level}: {finding.message} {finding.advice}" for finding in decision.findings)


def verdict(decision):
    if decision.blocked:
        return "harmful"
    return "no effect" if "without effect" in said(decision) else "applied"
