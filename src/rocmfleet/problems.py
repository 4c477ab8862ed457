"""Bad input, found before any host is contacted."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

# Exit statuses that `rocmfleet` and the `pyinfra` adapter share.
FINE, TROUBLE, BAD_INPUT, PENDING, INTERRUPTED = 0, 1, 2, 3, 130


@dataclass(frozen=True)
class Problem:
    where: str
    message: str
    hint: str = ""

    def __str__(self) -> str:
        return f"{self.where}: {self.message} {self.hint}".rstrip()


class InputError(Exception):
    def __init__(self, *problems: Problem) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__("\n".join(map(str, self.problems)))


def suggest(typed: str, known: Iterable[str]) -> str:
    """A hint that names the nearest valid name, or else lists some."""
    names = sorted(known)
    by_lower = {name.lower(): name for name in names}
    for near in difflib.get_close_matches(typed.lower()[:100], by_lower, 1):
        return f"Did you mean `{by_lower[near]}`?"
    more = ", ..." if len(names) > 20 else ""
    return f"Choose from: {', '.join(names[:20])}{more}." if names else ""
