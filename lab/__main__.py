"""The practice lab of this repository's inventory: `python -m lab up | down | demo`, as root."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from lab.hosts import Lab
from lab.images import namespaces_available

ROOT = Path(__file__).parent.parent
HARDWARE = (["gfx1010"], ["gfx1031", "gfx1036"], ["gfx1100"], ["gfx90a"])
PRACTICE = Lab("practice", 78)
TOUR = (
    ("What would change", "rocmfleet plan"),
    ("Apply it, with plain pyinfra", "pyinfra -y inventory deploy.py"),
    ("Reboot the hosts that need it, in waves", "rocmfleet rollout -y"),
    ("Prove it", "rocmfleet verify"),
    ("A second run changes nothing", "rocmfleet apply -y"),
)


def show(title: str, line: str) -> None:
    print(f"\n=== {title}\n$ {line}", flush=True)
    program, *arguments = shlex.split(line)
    subprocess.run([Path(sys.executable).with_name(program), *arguments], cwd=ROOT, check=True)


def start() -> str:
    """Start the lab, or say why that cannot be done."""
    if os.geteuid() or not namespaces_available():
        return "Lab hosts need root and namespaces, which are not to be had here."
    try:
        PRACTICE.add(*HARDWARE)
    except (RuntimeError, OSError) as error:
        PRACTICE.destroy()
        return f"{error}\nLab hosts cannot be started here."
    return ""


def demo() -> None:
    if obstacle := start():
        print(obstacle)
        show("The plan for saved snapshots of the lab", "rocmfleet plan --from lab/snapshots")
        return
    try:
        for title, line in TOUR:
            show(title, line)
    finally:
        PRACTICE.destroy()
    print("\nThe lab is switched off. `make lab` starts one for you to try things on.")


match sys.argv[1:]:
    case ["up"]:
        if obstacle := start():
            sys.exit(obstacle)
        print(
            f"The lab is up. Try `sudo {Path(sys.executable).with_name('rocmfleet')} plan`; "
            "`make lab-down` ends it."
        )
    case ["down"]:
        PRACTICE.destroy()
    case ["demo"]:
        demo()
    case _:
        sys.exit(__doc__)
