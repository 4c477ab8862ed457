"""The sizes of a roll-out's waves, and of its failure budget."""

import math
import re

from rocmfleet.problems import InputError, Problem


def share(text: str, hosts: int, option: str) -> float:
    match = re.fullmatch(r"([0-9]{1,6})(%?)", text.strip())
    if not match or (match[2] and int(match[1]) > 100):
        raise InputError(
            Problem(option, f"`{text}` is not a number of hosts or a percentage.", "Write 3 or 25%.")
        )
    return int(match[1]) * hosts / 100 if match[2] else int(match[1])


def sizes(text: str, hosts: int) -> list[int]:
    if not all(share(part, 1, "--waves") for part in text.split(",")):
        raise InputError(Problem("--waves", "A wave cannot be empty.", "Write something like 1,25%,100%."))
    return [max(1, math.ceil(share(part, hosts, "--waves"))) for part in text.split(",")]


def budget(text: str, hosts: int) -> int:
    return int(share(text, hosts, "--max-failures"))
