"""Opening snapshots of format 1, which was one flat map from `kind argument` to text, and early ones of 2."""

import json
from collections.abc import Iterator, Mapping
from posixpath import split
from typing import Any

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import driver, initramfs, modprobe, packages, trial, wheels
from rocmfleet.host.probe import boot, hardware, platforms, sessions, software
from rocmfleet.host.probe.records import (
    Account,
    Facts,
    ForeignFile,
    InstallationFacts,
    KernelFacts,
    LoadedModule,
    PciDevice,
    RuntimeCondition,
    RuntimeFacts,
    Stamp,
)
from rocmfleet.host.system import files
from rocmfleet.plan.model.calls import Question, question
from rocmfleet.plan.model.snapshot import Snapshot

OldFacts = Mapping[str, str]
# Where the time of the boot is not known, every image is taken to be older.
LONG_AFTER = 1 << 63


def each(old: OldFacts, kind: str) -> dict[str, str]:
    """The facts of one kind, by their argument."""
    return {key.partition(" ")[2]: text for key, text in old.items() if key.startswith(kind + " ")}


def assignments(text: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in text.split("\n") if "=" in line)


def stamp(signature: str) -> Stamp | None:
    if not signature:
        return None
    _, size, mtime, _ = signature.split(":")
    return {"signature": signature, "size": int(size), "mtime": int(mtime)}


def kernel(text: str, tools: list[str]) -> KernelFacts:
    image, image_signature, module, module_signature, patched, headers = text.split("\n")
    return {
        "image": image,
        "image_stamp": stamp(image_signature),
        "generator": platforms.initramfs_generator(tools.count, image, "mkinitramfs"),
        "driver": module,
        "driver_stamp": stamp(module_signature),
        "has_built_in_driver": False,
        "patched": patched,
        "has_headers": bool(headers),
    }


def pci_device(text: str) -> PciDevice:
    device, kind, bound = [*text.split(), "", "", ""][:3]
    return {"device": device, "kind": kind, "driver": bound}


def loaded_module(text: str) -> LoadedModule:
    return {"is_loaded": bool(text), "parameters": assignments(text)}


def installation(text: str) -> InstallationFacts:
    prefix, version = text.split("\n")[:2]
    return {"prefix": prefix, "version": version or None, "blas_targets": text.rpartition("\n")[2].split()}


def foreign_files(texts: Mapping[str, str]) -> dict[str, ForeignFile]:
    return {path: {"text": text, "first_name": path, "audience": "everyone"} for path, text in texts.items()}


def condition(text: str) -> RuntimeCondition:
    return {"is_present": text != "absent", "altered": text.partition(" ")[2], "additions": []}


def runtime(old: OldFacts) -> RuntimeFacts:
    folder, name = split(old["runtime-link"])
    active = name if folder == paths.RUNTIMES else ""
    return {
        "active": active,
        "condition": condition(old["runtime " + active]) if active else None,
        "is_occupied": bool(old["runtime-link"]) and not active,
        "is_cached": bool(old["runtime-cached"]),
        "recorded": [entry for entry in old["runtimes"].split() if not entry.startswith(".")],
    }


def account(text: str) -> Account:
    if not text:
        return {"exists": False, "is_local": False, "gid": 0, "gpu_groups": {}}
    kind, _, gid, *groups = text.split()
    held = {group.lstrip("!"): not group.startswith("!") for group in groups}
    return {"exists": True, "is_local": kind == "local", "gid": int(gid), "gpu_groups": held}


def entries(listing: str) -> dict[str, str]:
    """Format 1 has only the arguments of each of grubby's entries."""
    return {
        f"/boot/loader/entries/{number}.conf": f"linux /vmlinuz\noptions {line}\n"
        for number, line in enumerate(listing.splitlines())
    }


def add_later_facts(stored: dict[str, Any]) -> None:
    """Give the facts of an early format 2 those that the probe has read since."""
    for key, blank in {"booted_at": LONG_AFTER, "boot_entries": {}, "apt_sources": {}}.items():
        stored.setdefault(key, blank)
    for installed in stored["kernels"].values():
        installed.setdefault("has_built_in_driver", False)
    for package in stored["packages"]:
        package.setdefault("is_held", False)


def facts(old: OldFacts) -> Facts:
    tools, menu = old["tools"].split(), old.get("grub-menu", "")
    release = platforms.os_release(old.get("os-release", ""))
    rows = (line.split() for line in old["packages"].splitlines())
    return {
        "state": old.get("state"),
        "boot_id": old["boot-id"].strip(),
        "booted_at": LONG_AFTER,
        "running": old["running"].strip(),
        "cmdline": old["cmdline"].strip(),
        "machine": old["machine"],
        "os": release,
        "memory_kib": int(old["memory"].split()[1]),
        "has_systemd": bool(old["systemd"]),
        "has_setfacl": "setfacl" in tools,
        "kfd_nodes": each(old, "kfd"),
        "pci": {address: pci_device(text) for address, text in each(old, "pci").items()},
        "modules": {module: loaded_module(old["live " + module]) for module in hardware.GPU_MODULES},
        "kernels": {version: kernel(text, tools) for version, text in each(old, "kernel").items()},
        "boot_loader": platforms.boot_loader(tools.count, "grub", has_grub_menu=bool(menu)),
        "boot_menu": menu,
        "boot_environment": old.get("grubenv") or old.get("bls-grubenv", ""),
        "boot_entries": entries(old.get("grubby", "")),
        "images_are_frozen": boot.forbids_rebuilds(old.get("initramfs-policy", "")),
        "driver_sources": old["driver-sources"].split(),
        "package_manager": platforms.package_manager(tools.count, release),
        "apt_sources": {},
        "packages": [
            {"name": name, "version": version, "status": status, "is_held": False}
            for name, version, status in rows
        ],
        "named_files": {
            path: {
                "text": old["file " + path],
                "is_regular": mode.startswith("10"),
                "has_our_mode": mode == "100644 0",
            }
            for path, mode in each(old, "mode").items()
        },
        "modprobe_files": foreign_files(each(old, "modprobe")),
        "login_scripts": foreign_files(each(old, "variables")),
        "obstacles": {},
        "installations": {path: installation(text) for path, text in each(old, "rocm").items()},
        "distro_blas_targets": old["distro-blas"].split(),
        "runtime": runtime(old),
    }


def answers(old: OldFacts) -> Iterator[tuple[Question[Any], object]]:
    for key, text in old.items():
        match key.split(" ", 1):
            case ["user", name]:
                yield question(sessions.account, name), account(text)
            case ["live", module]:
                yield question(hardware.loaded_module, module), loaded_module(text)
            case ["runtime", name]:
                yield question(software.runtime_condition, name), condition(text)
            case ["service", words]:
                unit, *names = words.split()
                yield (
                    question(sessions.service, unit, names),
                    {"is_running": bool(text), "variables": assignments(text)},
                )
            case ["modinfo", words]:
                version, module = words.split()
                info = modprobe.ModuleInfo(exists=bool(text), types=modprobe.parse_types(text))
                yield question(modprobe.module_info, version, module), info
            case ["image", version]:
                yield question(initramfs.read_image, version), json.loads(text)
            case ["space", path]:
                yield question(files.free_bytes, path), int(text)
            case ["secure-boot"]:
                yield question(driver.unenrolled_certificate), "" if text in ("off", "enrolled") else text
            case ["grub"]:
                yield question(trial.support, "grub"), json.loads(text)
            case ["url", url]:
                yield question(packages.fetch_key, url), text
            case ["resolve", encoded]:
                request = json.loads(encoded)
                yield (
                    question(packages.preview, request["manager"], request["files"], request["names"]),
                    json.loads(text),
                )
            case ["wheel", environment]:
                bundled = json.loads(text)
                survey = wheels.Survey(
                    has_bundle=bool(bundled["bundles"]), stale=bundled["stale"], trouble=None
                )
                yield question(wheels.survey, environment), survey


def from_format_1(old: OldFacts) -> Snapshot:
    return Snapshot(facts(old), dict(answers(old)))
