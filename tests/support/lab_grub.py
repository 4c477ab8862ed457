"""Runs inside a lab host as it boots: which kernel and arguments GRUB would choose.

It follows only the few commands that a menu and a trial's block use. The real GRUB runs in tests/slow.
"""

import glob
import os
import re
import shlex
import subprocess
from pathlib import Path


def text_of(path):
    return Path(path).read_text() if os.path.exists(path) else ""


def entry_line(menu, name):
    """The words of the `linux` line of the entry with this id, or of the first entry."""
    start = menu.index(f"'{name.rpartition('>')[2]}'") if name else 0
    return shlex.split(re.search(r"(?m)^\s*linux (.*)", menu[start:])[1])


def choose():
    menu, block = text_of("/boot/grub/grub.cfg"), text_of("/boot/grub/custom.cfg")
    counter = re.search(r'load_env -f "\(.*\)(.*)"', block)
    if not counter:
        return entry_line(menu, "")
    if "rocmfleet_trial=armed" not in text_of(counter[1]):
        return entry_line(block, "")
    subprocess.run(["grub-editenv", counter[1], "set", "rocmfleet_trial=tried"], check=True)
    return entry_line(menu, re.search(r"set rocmfleet_default='(.*)'", block)[1])


image, *arguments = choose()
(same,) = (path for path in glob.glob("/boot/vmlinuz-*") if os.path.samefile(path, image))
print(same.partition("vmlinuz-")[2], *arguments)
