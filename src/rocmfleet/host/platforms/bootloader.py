"""The interface to a boot loader. The planner uses its attributes and pure methods, a host the others."""

from __future__ import annotations

from typing import NamedTuple, Sequence, TypedDict

from rocmfleet.host import paths
from rocmfleet.host.errors import HostError
from rocmfleet.host.platforms import grub_menu
from rocmfleet.host.platforms.entries import Entry, is_own, version_order
from rocmfleet.host.probe.records import BootMenu
from rocmfleet.host.records import State, Trial, Trigger


class TrialSupport(TypedDict):
    obstacle: str
    """Why no trial boot is possible, as the end of a sentence; empty if one is."""
    links: bool
    """Whether the fallback's files can be hard links, and so need no room of their own."""


class DefaultBoot(NamedTuple):
    """What the loader would boot if we had no say in it."""

    kernel: str
    """For another system, the kernel that this one would most likely have when somebody picks it."""
    other_system: str = ""
    """The title of the entry, if it does not start this system in the usual way."""
    entry: str = ""
    missing: str = ""
    """The version that the entry names, if no such kernel is installed."""


class BootLoader:
    """By itself, a loader that we cannot drive. A subclass overrides what its loader can do.

    A loader takes kernel arguments either from a file of ours, its `drop_in`, or from its entry files.
    """

    drop_in = ""
    trigger: Trigger | None = None
    """What writes the menu anew after a file of the loader has changed."""
    has_entry_files = False
    reads_images = True
    """Whether the initramfs images in /boot are what boots, directly or as copies."""
    keeps_copies = False
    """Whether it boots copies, which a rebuild that is cut off can leave out of date."""
    trial_traces = ""
    """What else a trial adds to the loader, for a plan to name."""
    names_the_try = False
    """Whether a trial has to name the entry for its try, even when that is the loader's own choice."""

    def entries(self, menu: BootMenu) -> list[Entry]:
        return [item.entry for item in grub_menu.items(menu["boot_menu"])]

    def default_entry(self, menu: BootMenu, state: State) -> Entry | None:
        name = grub_menu.chosen_name(menu["boot_menu"], menu["boot_environment"])
        return grub_menu.default_entry(grub_menu.items(menu["boot_menu"]), name)

    def own_entries(self, menu: BootMenu, kernels: Sequence[str]) -> list[Entry]:
        """The entries that start this system, less those for its rescue."""
        return [entry for entry in self.entries(menu) if is_own(entry, menu["cmdline"], kernels)]

    def default_boot(self, menu: BootMenu, kernels: Sequence[str], state: State) -> DefaultBoot:
        """The loader's choice where it can be read; otherwise the newest kernel, as loaders default to."""
        entry, newest = self.default_entry(menu, state), max(kernels, key=version_order, default="")
        if not entry:
            return DefaultBoot(newest)
        if not is_own(entry, menu["cmdline"], kernels):
            return DefaultBoot(newest, other_system=entry.title or entry.id or "an entry without a name")
        if entry.kernel in kernels:
            return DefaultBoot(entry.kernel, entry=entry.id)
        return DefaultBoot(newest, entry=entry.id, missing=entry.kernel if entry.kernel[:1].isdigit() else "")

    def drop_in_line(self, arguments: Sequence[str]) -> str:
        """The line of the drop-in that adds these arguments."""
        raise self.unable("take kernel arguments from a file")

    def may_count_tries(self, menu: BootMenu) -> bool:
        """Whether it is worth asking the host for `trial_support`."""
        return False

    def fallback_folder(self, menu: BootMenu) -> str:
        """Where the loader can read the fallback's kernel and image."""
        return paths.FALLBACK

    def trial_support(self) -> TrialSupport:
        raise self.unable("give a trial boot")

    def prepare(self, trial: Trial) -> None:
        """Note in a new trial what the other methods will need. This changes nothing."""

    def write_fallback(self, state: State, trial: Trial, arguments: list[str]) -> None:
        """Add the fallback's entry, and have every boot take it that has not been granted a try."""
        raise self.unable("give a trial boot")

    def fallback_damage(self, trial: Trial) -> str:
        """What is missing of that, as the end of a sentence; empty if nothing is."""
        raise self.unable("give a trial boot")

    def grant_try(self, trial: Trial) -> None:
        """Have the next boot, and no later one, take the usual entry, or the one that the trial names."""
        raise self.unable("give a trial boot")

    def withdraw_try(self, trial: Trial) -> None:
        """Make sure that the next boot takes the fallback."""
        raise self.unable("give a trial boot")

    def has_unused_try(self, trial: Trial) -> bool:
        raise self.unable("give a trial boot")

    def remove_fallback(self, state: State, trial: Trial) -> None:
        """Leave the loader as it was before the trial."""
        raise self.unable("give a trial boot")

    def refresh_copy(self, menu: BootMenu, kernel: str, image: str) -> None:
        """If the loader boots a copy of this image, make that copy current."""

    def unable(self, what: str) -> HostError:
        return HostError(f"This boot loader cannot {what}.", "Please report this as a bug.")


class UnifiedImages(BootLoader):
    """Whatever starts a unified kernel image, which has its own initramfs and command line built in."""

    reads_images = False
