"""GRUB with update-grub, as on Debian and Ubuntu.

A block in custom.cfg counts a trial's try: the first boot after a change takes the usual entry, and any
later one takes the fallback. custom.cfg is read as it stands, so neither update-grub nor a kernel
upgrade disturbs it.
"""

from __future__ import annotations

import os
from typing import Sequence

from rocmfleet.host import paths, triggers
from rocmfleet.host.platforms.bootloader import BootLoader, TrialSupport
from rocmfleet.host.reading import read
from rocmfleet.host.records import State, Trigger
from rocmfleet.host.system import blocks, files, owned_files
from rocmfleet.host.system.commands import attempt, run

# GRUB cannot write its environment block on these, so it could not count a try.
READ_ONLY_TO_GRUB = ("btrfs", "zfs")
# A kernel that panics would otherwise wait for someone to press the button.
PANIC_ARGUMENT = "panic=10"
MENU = """\
menuentry 'Last good settings (rocmfleet)' --id rocmfleet-fallback --unrestricted {{
    insmod gzio
    search --no-floppy --fs-uuid --set=root {uuid}
    linux {folder}/vmlinuz {arguments}
    initrd {folder}/initrd
}}
if [ "$rocmfleet_trial" = armed ]; then
    set rocmfleet_trial=tried
    save_env rocmfleet_trial
elif [ "$rocmfleet_trial" = tried ]; then
    set default=rocmfleet-fallback
    set timeout=3
fi
"""


def set_menu(state: State, menu: str | None) -> None:
    """Make our part of custom.cfg be `menu`."""
    lines = owned_files.read_lines(paths.GRUB_CUSTOM)
    owned_files.write_shared(state, paths.GRUB_CUSTOM, blocks.rewritten(lines, blocks.our_menu(lines), menu))


class Grub(BootLoader):
    drop_in = paths.GRUB
    trigger = Trigger.UPDATE_GRUB

    def drop_in_line(self, arguments: Sequence[str]) -> str:
        """The _DEFAULT arguments come last, so they win; recovery entries do not get them."""
        return f'GRUB_CMDLINE_LINUX_DEFAULT="$GRUB_CMDLINE_LINUX_DEFAULT {" ".join(arguments)}"'

    def may_count_tries(self, menu: str) -> bool:
        return bool(menu)

    def trial_support(self) -> TrialSupport:
        system = attempt("grub-probe", "--target=fs", paths.GRUB_CONFIG)
        layers = attempt("grub-probe", "--target=abstraction", paths.GRUB_CONFIG).output.split()
        obstacle = ""
        if system.status:
            obstacle = "grub-probe cannot find the boot disk"
        elif layers or system.output.strip() in READ_ONLY_TO_GRUB:
            obstacle = f"GRUB cannot write to /boot on {' and '.join(layers) or system.output.strip()}"
        elif "custom.cfg" not in (read(paths.GRUB_CONFIG) or ""):
            obstacle = f"{paths.GRUB_CONFIG} does not read custom.cfg"
        elif os.stat("/boot").st_dev != os.stat(paths.GRUB_CONFIG).st_dev:
            obstacle = "/boot/grub is on another file system than /boot"
        return {"obstacle": obstacle, "links": system.output.strip() != "fat"}

    def arm(self, state: State, arguments: list[str]) -> None:
        menu = MENU.format(
            uuid=run("grub-probe", "--target=fs_uuid", paths.FALLBACK).strip(),
            folder=run("grub-mkrelpath", paths.FALLBACK).strip(),
            arguments=" ".join("'" + word.replace("'", "'\\''") + "'" for word in arguments),
        )
        with files.scratch() as folder:
            files.write(folder + "/menu", menu.encode())
            run("grub-script-check", folder + "/menu")
        set_menu(state, menu)
        run("grub-editenv", paths.GRUB_ENV, "set", "rocmfleet_trial=armed")
        if not os.path.exists(paths.TRIAL_PANIC):
            triggers.note(state, Trigger.UPDATE_GRUB)
            owned_files.write(state, paths.TRIAL_PANIC, self.drop_in_line([PANIC_ARGUMENT]) + "\n")

    def mark_tried(self) -> None:
        run("grub-editenv", paths.GRUB_ENV, "set", "rocmfleet_trial=tried")

    def disarm(self, state: State) -> None:
        run("grub-editenv", paths.GRUB_ENV, "unset", "rocmfleet_trial")
        set_menu(state, None)
        owned_files.write(state, paths.TRIAL_PANIC, None)
        triggers.fire(state, Trigger.UPDATE_GRUB)
