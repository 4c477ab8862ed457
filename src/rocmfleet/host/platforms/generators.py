"""The interface to an initramfs generator, and its two implementations."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod

from rocmfleet.host import paths
from rocmfleet.host.reading import names
from rocmfleet.host.system.commands import Outcome, attempt, run


class Generator(ABC):
    drop_in = ""
    """A file of ours without which its images would lack our module options, if it needs one."""
    drop_in_line = ""

    @abstractmethod
    def build(self, kernel: str, staged: str) -> None:
        """Build an image at `staged`, which has the usual name in a folder of its own."""

    @abstractmethod
    def unpack(self, image: str, folder: str) -> Outcome: ...


class InitramfsTools(Generator):
    def build(self, kernel: str, staged: str) -> None:
        if names(paths.IMAGE_HOOKS):  # update-initramfs would hand them the image before it is checked.
            run("mkinitramfs", "-o", staged, kernel, limit="rebuild")
        else:
            run("update-initramfs", "-c", "-k", kernel, "-b", os.path.dirname(staged), limit="rebuild")

    def unpack(self, image: str, folder: str) -> Outcome:
        return attempt("unmkinitramfs", image, folder, limit="rebuild")


class Dracut(Generator):
    # A generic image leaves out /etc/modprobe.d.
    drop_in = paths.DRACUT
    drop_in_line = f'install_items+=" {paths.MODPROBE} "'

    def build(self, kernel: str, staged: str) -> None:
        run("dracut", "--force", "--quiet", staged, kernel, limit="rebuild")

    def unpack(self, image: str, folder: str) -> Outcome:
        return attempt("lsinitrd", "--unpack", image, cwd=folder, limit="rebuild")
