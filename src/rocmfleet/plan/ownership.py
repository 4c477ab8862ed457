"""What may be written on a host: ours is what its state records, and some folders will not have it."""

from posixpath import dirname

from rocmfleet.plan import diffs
from rocmfleet.plan.snapshot import Snapshot
from rocmfleet.profile.secrets import may_be_secret

OBSTACLES = {
    "writable": (
        "{0} can be written by a user other than root.",
        "Run `chown root: {0}; chmod go-w {0}` on the host.",
    ),
    "read-only": ("{0} cannot be changed: Read-only file system, or `chattr +i`.", "Make it writable."),
    "full": ("{0} has 0 MiB free: No space left on device.", "Free some space there."),
    "not-a-folder": ("{0} is not a folder.", "Move it away."),
    "not-a-file": ("{0} is not a regular file.", "Move it away."),
}


def is_foreign(snapshot: Snapshot, path: str) -> bool:
    """Whether something stands under a name of ours that we have no record of writing."""
    if snapshot.file(path) is None:
        return False
    is_regular = snapshot["mode " + path].startswith("10")
    return not is_regular or path not in snapshot.state["files"]


def write_obstacle(snapshot: Snapshot, path: str, *, deleting: bool = False) -> tuple[str, str] | None:
    """Why the file or folder at `path` cannot be written, and what to do about it."""
    for place in (path, dirname(path), dirname(dirname(path))):
        kind, _, where = snapshot["obstacle " + place].partition(" ")
        # Two levels up, only what makes a whole tree untrustworthy counts.
        applies = kind == "writable" or place != dirname(dirname(path))
        if kind in OBSTACLES and applies and not (deleting and kind in ("writable", "full")):
            message, hint = OBSTACLES[kind]
            return message.format(where), hint.format(where)
    return None


def showable(snapshot: Snapshot, path: str, wanted: str = "") -> str | None:
    """The text of a file under one of our names, with the values of other people's lines left out."""
    text = snapshot.file(path)
    if text is None:
        return None
    written = snapshot.state["files"].get(path, "")
    ours = {*(written or "").split("\n"), *wanted.split("\n")}
    names = set(map(diffs.setting_name, ours)) - {""}
    if written is None:
        # Format 1 kept no record of the content, but the generation shows which variables were ours.
        variables = snapshot.generation["desired"].get("env", {}) if snapshot.generation else {}
        for line in text.split("\n"):
            is_foreign_variable = (
                diffs.SHOWABLE_NAME.match(line) and diffs.setting_name(line) not in variables
            )
            if not (is_foreign_variable or may_be_secret(line)):
                ours.add(line)
    return diffs.with_foreign_masked(text, ours, names)
