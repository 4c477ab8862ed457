"""GRUB: with update-grub as on Debian and Ubuntu, and with entry files as on Fedora and RHEL.

A block in custom.cfg counts a trial's try. That file is read as it stands, so neither a new menu nor a
kernel upgrade disturbs it. The count has a file of its own: Ubuntu's units rewrite grubenv at each boot
with no lock, and GRUB cannot write to every /boot.
"""

from __future__ import annotations

import os
import re
from typing import Sequence

from rocmfleet.host import paths
from rocmfleet.host.platforms import bls, grub_menu
from rocmfleet.host.platforms.bootloader import BootLoader, TrialSupport
from rocmfleet.host.platforms.entries import Entry, version_order
from rocmfleet.host.probe import menus
from rocmfleet.host.probe.records import BootMenu
from rocmfleet.host.reading import read
from rocmfleet.host.records import State, Trial, Trigger
from rocmfleet.host.system import blocks, files, owned_files
from rocmfleet.host.system.commands import Outcome, attempt, run

# GRUB writes a file's blocks in place, which would break the checksums of these.
READ_ONLY_TO_GRUB = ("btrfs", "zfs")
EFI_PARTITIONS = ("/boot/efi", "/efi")
# A try that cannot be counted is not given, since a panic would then repeat for ever.
MENU = """\
menuentry 'Last good settings (rocmfleet)' --id rocmfleet-fallback --unrestricted {{
    insmod gzio
    search --no-floppy --fs-uuid --set=root {uuid}
    linux {folder}/vmlinuz {arguments}
    initrd {folder}/initrd
}}
{modules}search --no-floppy --fs-uuid --set=rocmfleet_boot {uuid}
if [ -f "($rocmfleet_boot){folder}/vmlinuz" ]; then
    search --no-floppy --fs-uuid --set=rocmfleet_disk {counter_uuid}
    load_env -f "($rocmfleet_disk){counter}" rocmfleet_trial
    set rocmfleet_default=rocmfleet-fallback
    if [ "$rocmfleet_trial" = armed ]; then
        set rocmfleet_trial=tried
        if save_env -f "($rocmfleet_disk){counter}" rocmfleet_trial; then
            set rocmfleet_default={entry}
        fi
    fi
    if [ -n "$rocmfleet_default" ]; then
        set default="$rocmfleet_default"
        set boot_once=true
        set timeout=3
    fi
fi
"""


def quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"


def as_given_to_grub(argument: str) -> str:
    """GRUB puts quotes around an argument that has a space, and a backslash before a quote or a backslash."""
    return quoted(re.sub(r"""\\(["'\\])|\"""", lambda found: found[1] or "", argument))


class CountingGrub(BootLoader):
    """What the two families share. They differ in the names of their tools and folders."""

    tools = "grub"
    trial_traces = "a block in GRUB's custom.cfg with a file to count in"

    def folder(self) -> str:
        return paths.GRUB_FOLDER

    def probe(self, target: str, path: str) -> Outcome:
        return attempt(f"{self.tools}-probe", "--target=" + target, path)

    def write_obstacle(self, path: str) -> str:
        """What keeps GRUB from writing to the file system of `path`; empty if nothing does."""
        system, layers = self.probe("fs", path), self.probe("abstraction", path).output.split()
        if system.status:
            return "a disk that it cannot find"
        name = system.output.strip()
        return " and ".join(layers) or (name if name in READ_ONLY_TO_GRUB else "")

    def counter_path(self) -> str:
        """A file in which GRUB can count; empty if there is no place for one."""
        if not self.write_obstacle("/boot"):
            return paths.FALLBACK + "/counter"
        for root in EFI_PARTITIONS:
            if os.path.isdir(root + "/EFI") and not self.write_obstacle(root):
                return root + "/EFI/rocmfleet.env"
        return ""

    def may_count_tries(self, menu: BootMenu) -> bool:
        return bool(menu["boot_menu"])

    def trial_support(self) -> TrialSupport:
        system, config = self.probe("fs", "/boot"), self.folder() + "/grub.cfg"
        obstacle = ""
        if system.status:
            obstacle = f"{self.tools}-probe cannot find the boot disk"
        elif not self.counter_path():
            obstacle = (
                f"GRUB cannot write to /boot on {self.write_obstacle('/boot')}, "
                "and there is no EFI system partition that it can write to"
            )
        elif "custom.cfg" not in (read(config) or ""):
            obstacle = f"{config} does not read custom.cfg"
        return {"obstacle": obstacle, "links": system.output.strip() != "fat"}

    def prepare(self, trial: Trial) -> None:
        trial["counter"] = self.counter_path()
        if not trial["counter"].startswith(trial["folder"]) and os.path.lexists(trial["counter"]):
            raise owned_files.not_ours(trial["counter"])

    def modules_for(self, *places: str) -> str:
        """The commands that let GRUB read these places, wherever its own folder is."""
        modules = []
        for place in places:
            modules += ["part_" + name for name in self.probe("partmap", place).output.split()]
            modules += (self.probe("abstraction", place).output + self.probe("fs", place).output).split()
        return "".join(f"insmod {module}\n" for module in dict.fromkeys(modules))

    def location(self, folder: str) -> tuple[str, str]:
        """The id of a folder's file system, and its path there."""
        uuid = run(f"{self.tools}-probe", "--target=fs_uuid", folder)
        return uuid.strip(), run(f"{self.tools}-mkrelpath", folder).strip()

    def set_block(self, state: State, block: str | None) -> None:
        custom = self.folder() + "/custom.cfg"
        lines = owned_files.read_lines(custom)
        owned_files.write_shared(state, custom, blocks.rewritten(lines, blocks.our_menu(lines), block))

    def write_fallback(self, state: State, trial: Trial, arguments: list[str]) -> None:
        counter_folder, counter_name = os.path.split(trial["counter"])
        uuid, folder = self.location(trial["folder"])
        counter_uuid, counter_place = self.location(counter_folder)
        block = MENU.format(
            uuid=uuid,
            folder=folder,
            arguments=" ".join(map(as_given_to_grub, arguments)),
            modules=self.modules_for(*dict.fromkeys((trial["folder"], counter_folder))),
            counter_uuid=counter_uuid,
            counter=f"{counter_place}/{counter_name}",
            entry=quoted(trial["entry"]),
        )
        with files.scratch() as scratch:
            files.write(scratch + "/menu", block.encode())
            run(f"{self.tools}-script-check", scratch + "/menu")
        self.set_block(state, block)

    def fallback_damage(self, trial: Trial) -> str:
        custom = self.folder() + "/custom.cfg"
        return "" if "--id rocmfleet-fallback" in (read(custom) or "") else f"{custom} has lost its entry"

    def grant_try(self, trial: Trial) -> None:
        run(f"{self.tools}-editenv", trial["counter"], "set", "rocmfleet_trial=armed")

    def withdraw_try(self, trial: Trial) -> None:
        run(f"{self.tools}-editenv", trial["counter"], "set", "rocmfleet_trial=tried")

    def has_unused_try(self, trial: Trial) -> bool:
        return "rocmfleet_trial=armed" in (read(trial["counter"]) or "")

    def remove_fallback(self, state: State, trial: Trial) -> None:
        self.set_block(state, None)
        if trial["counter"] == paths.GRUB_ENV:  # A trial that 0.1.0 opened.
            run("grub-editenv", paths.GRUB_ENV, "unset", "rocmfleet_trial")
        else:
            files.discard(trial["counter"])


class Grub(CountingGrub):
    drop_in = paths.GRUB
    trigger = Trigger.UPDATE_GRUB

    def drop_in_line(self, arguments: Sequence[str]) -> str:
        """The _DEFAULT arguments come last, so they win; recovery entries do not get them."""
        return f'GRUB_CMDLINE_LINUX_DEFAULT="$GRUB_CMDLINE_LINUX_DEFAULT {" ".join(arguments)}"'


class GrubWithEntryFiles(CountingGrub):
    tools = "grub2"
    has_entry_files = True

    def folder(self) -> str:
        return menus.grub2_folder()

    def items(self, menu: BootMenu) -> list[grub_menu.Item]:
        """`blscfg` puts the entry files first, the highest version in a file's name at the top."""
        leading = sorted(bls.entries(menu["boot_entries"]), key=lambda entry: version_order(entry.id))
        return grub_menu.items(menu["boot_menu"], leading[::-1])

    def entries(self, menu: BootMenu) -> list[Entry]:
        return [item.entry for item in self.items(menu)]

    def default_entry(self, menu: BootMenu, state: State) -> Entry | None:
        name = grub_menu.chosen_name(menu["boot_menu"], menu["boot_environment"])
        return grub_menu.default_entry(self.items(menu), name)
