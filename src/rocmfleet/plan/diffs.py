"""Diffs for a plan. A line that is not ours may hold a token, so it is shown without its value."""

import difflib
import re
from collections.abc import Collection

from rocmfleet.plan.model.results import Action
from rocmfleet.profile.secrets import HIDDEN, may_be_secret, without_secrets

SETTING = re.compile(r"""[ \t]*(?:export[ \t]+|Environment="?|options[ \t]+\w+[ \t]+)?([A-Za-z_]\w*)=""")
# The last line of a key in base64 also looks like an assignment.
SHOWABLE_NAME = re.compile(r"[ \t]*(?:export[ \t]+)?[A-Z][A-Z0-9_]{0,40}=(?=[^=])")


def action_for(before: str | None, after: str | None) -> Action:
    if before is None:
        return Action.CREATE
    return Action.DELETE if after is None else Action.UPDATE


def setting_name(line: str) -> str:
    match = SETTING.match(line)
    return match[1] if match else ""


def masked(line: str) -> str:
    """A line with at most the name that it sets."""
    name = SHOWABLE_NAME.match(line)
    return (name[0] if name else "") + HIDDEN if line.strip() else line


def with_foreign_masked(text: str, ours: Collection[str], names: Collection[str]) -> str:
    """Mask each line that is not in `ours`, unless it only gives one of our settings another value."""
    lines = []
    for line in text.split("\n"):
        is_drift = setting_name(line) in names and line.count("=") <= 2 and not may_be_secret(line)
        lines.append(line if line in ours or is_drift else masked(line))
    return "\n".join(lines)


def unified(path: str, before: str | None, after: str | None, context: int = 3) -> str:
    old_name, new_name = ("/dev/null" if text is None else path for text in (before, after))
    old, new = (text.removesuffix("\n").split("\n") if text else [] for text in (before, after))
    lines = difflib.unified_diff(old, new, old_name, new_name, n=context, lineterm="")
    return without_secrets("".join(line + "\n" for line in lines))
