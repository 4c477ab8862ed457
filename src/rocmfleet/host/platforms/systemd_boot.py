"""systemd-boot with entry files.

During a trial the fallback is the default entry, and the usual one is the one-shot entry, which the
loader forgets before it boots it.
"""

from __future__ import annotations

import filecmp
import fnmatch
import os

from rocmfleet.host import paths
from rocmfleet.host.platforms import bls
from rocmfleet.host.platforms.bootloader import BootLoader, TrialSupport
from rocmfleet.host.platforms.entries import Entry, version_order
from rocmfleet.host.probe import firmware
from rocmfleet.host.probe.records import BootMenu
from rocmfleet.host.reading import which
from rocmfleet.host.records import State, Trial
from rocmfleet.host.store import state as store
from rocmfleet.host.system import files, owned_files
from rocmfleet.host.system.commands import run

ENTRY = """\
title Last good settings (rocmfleet)
linux /{folder}/vmlinuz
initrd /{folder}/initrd
options {arguments}
"""


def root_of(entry: Entry) -> str:
    """The partition that an entry and its files are on."""
    return entry.path.rpartition("/loader/entries/")[0]


def in_menu_order(texts: dict[str, str]) -> list[Entry]:
    """Entries with a sort key come first, newest version first, and those that have no tries left last."""

    def newness(entry: Entry) -> tuple[list[tuple[int, str]], ...]:
        text = texts[entry.path]
        version = bls.value(text, "version") if bls.value(text, "sort-key") else ""
        return version_order(version), version_order(entry.id)

    def group(entry: Entry) -> tuple[bool, bool, str, str]:
        text, counter = texts[entry.path], bls.COUNTER.search(entry.path)
        key = bls.value(text, "sort-key")
        return bool(counter and not int(counter[1])), not key, key, key and bls.value(text, "machine-id")

    listed = [entry._replace(id=entry.id.lower() + ".conf") for entry in bls.entries(texts)]
    return sorted(sorted(listed, key=newness, reverse=True), key=group)


class SystemdBoot(BootLoader):
    has_entry_files = True
    keeps_copies = True
    names_the_try = True
    trial_traces = "an entry that is systemd-boot's default"

    def entries(self, menu: BootMenu) -> list[Entry]:
        return in_menu_order(menu["boot_entries"])

    def default_entry(self, menu: BootMenu, state: State) -> Entry | None:
        chosen = dict(line.partition("=")[::2] for line in menu["boot_environment"].split("\n"))
        one_shot, default = chosen["LoaderEntryOneShot"], chosen["LoaderEntryDefault"]
        ours = state["trial"] or state["way_back"]
        if ours and default == paths.FALLBACK_ENTRY:
            one_shot, default = "" if one_shot == ours["entry"] else one_shot, ours["default"]
        listed = self.entries(menu)
        for given in (one_shot, default, bls.value(menu["boot_menu"], "default")):
            pattern = (chosen["LoaderEntryLastBooted"] if given == "@saved" else given).lower()
            for entry in listed:
                if fnmatch.fnmatchcase(entry.id, pattern):
                    return entry
            # The loader finds Windows, the firmware's set-up and unified kernel images by itself.
            if pattern.startswith("auto-") or pattern.endswith(".efi"):
                return Entry(pattern, pattern)
        return listed[0] if listed else None

    def may_count_tries(self, menu: BootMenu) -> bool:
        return bool(self.own_entries(menu, ()))

    def fallback_folder(self, menu: BootMenu) -> str:
        return f"{root_of(self.own_entries(menu, ())[0])}/{os.path.basename(paths.FALLBACK)}"

    def trial_support(self) -> TrialSupport:
        obstacle = ""
        if not which("bootctl"):
            obstacle = "bootctl is not installed"
        elif not os.access(firmware.VARIABLES, os.W_OK):
            obstacle = "the UEFI variables are read-only"
        return {"obstacle": obstacle, "links": False}

    def entry_path(self, trial: Trial) -> str:
        return f"{os.path.dirname(trial['folder'])}/loader/entries/{paths.FALLBACK_ENTRY}"

    def write_fallback(self, state: State, trial: Trial, arguments: list[str]) -> None:
        text = ENTRY.format(folder=os.path.basename(trial["folder"]), arguments=" ".join(arguments))
        owned_files.write(state, self.entry_path(trial), text)
        default = firmware.loader_text("LoaderEntryDefault")
        if default != paths.FALLBACK_ENTRY:
            trial["default"] = default
            store.save(state)
            run("bootctl", "set-default", paths.FALLBACK_ENTRY)

    def fallback_damage(self, trial: Trial) -> str:
        if not os.path.exists(self.entry_path(trial)):
            return f"{self.entry_path(trial)} is gone"
        is_default = firmware.loader_text("LoaderEntryDefault") == paths.FALLBACK_ENTRY
        return "" if is_default else "it is no longer systemd-boot's default entry"

    def grant_try(self, trial: Trial) -> None:
        run("bootctl", "set-oneshot", trial["entry"])

    def withdraw_try(self, trial: Trial) -> None:
        if self.has_unused_try(trial):
            run("bootctl", "set-oneshot", "")

    def has_unused_try(self, trial: Trial) -> bool:
        return bool(trial["entry"]) and firmware.loader_text("LoaderEntryOneShot") == trial["entry"]

    def remove_fallback(self, state: State, trial: Trial) -> None:
        """A default that somebody has chosen since stays."""
        if firmware.loader_text("LoaderEntryDefault") == paths.FALLBACK_ENTRY:
            run("bootctl", "set-default", trial["default"])
        self.withdraw_try(trial)
        owned_files.write(state, self.entry_path(trial), None)

    def refresh_copy(self, menu: BootMenu, kernel: str, image: str) -> None:
        """The distribution's hook has usually done this, but entries are also written by hand."""
        for entry in self.own_entries(menu, ()):
            named = " ".join(bls.values(menu["boot_entries"][entry.path], "initrd")).split()
            copies = [f"{root_of(entry)}/{name.lstrip('/')}" for name in named]
            copies = [path for path in copies if os.path.basename(path).startswith("initr")]
            if entry.kernel == kernel and copies and not is_copy(copies[-1], image):
                files.copy(image, copies[-1])


def is_copy(path: str, original: str) -> bool:
    return os.path.exists(path) and filecmp.cmp(path, original, shallow=False)
