"""The interface to a boot loader. The planner uses its attributes and pure methods, a host the others."""

from __future__ import annotations

from typing import Sequence, TypedDict

from rocmfleet.host.errors import HostError
from rocmfleet.host.platforms import grub_menu
from rocmfleet.host.records import State, Trigger


class TrialSupport(TypedDict):
    obstacle: str
    """Why no trial boot is possible, as the end of a sentence; empty if one is."""
    links: bool
    """Whether /boot takes hard links, so that the fallback's files need no room of their own."""


class BootLoader:
    """By itself, a loader that we cannot drive. A subclass overrides what its loader can do.

    A loader takes kernel arguments either from a file of ours, its `drop_in`, or through its own tool.
    """

    drop_in = ""
    trigger: Trigger | None = None
    """What writes the menu anew after a file of the loader has changed."""
    has_argument_tool = False

    def next_kernel(self, kernels: Sequence[str], menu: str, environment: str) -> str:
        """Which of the kernels boots next."""
        return grub_menu.next_kernel(kernels, menu, environment)

    def drop_in_line(self, arguments: Sequence[str]) -> str:
        """The line of the drop-in that adds these arguments."""
        raise self.unable("take kernel arguments from a file")

    def entries(self) -> list[list[str]]:
        """The arguments of each boot entry, from the loader's tool."""
        raise self.unable("list its entries")

    def set_arguments(self, state: State, wanted: list[str]) -> None:
        """Have the loader's tool add exactly these arguments to every entry."""
        raise self.unable("set kernel arguments")

    def may_count_tries(self, menu: str) -> bool:
        """Whether it is worth asking the host for `trial_support`."""
        return False

    def trial_support(self) -> TrialSupport:
        raise self.unable("give a trial boot")

    def arm(self, state: State, arguments: list[str]) -> None:
        """Give the next boot one try, and any later one the fallback's kernel with these arguments."""
        raise self.unable("give a trial boot")

    def mark_tried(self) -> None:
        """Make sure that the next boot takes the fallback."""
        raise self.unable("give a trial boot")

    def disarm(self, state: State) -> None:
        """Leave the loader as it was before `arm`."""
        raise self.unable("give a trial boot")

    def unable(self, what: str) -> HostError:
        return HostError(f"This boot loader cannot {what}.", "Please report this as a bug.")
