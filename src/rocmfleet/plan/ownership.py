"""What may be written on a host: ours is what its state records, and some folders will not have it."""

from posixpath import dirname

from rocmfleet.host.probe.records import ObstacleKind
from rocmfleet.plan import diffs
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.profile.secrets import may_be_secret

OBSTACLES: dict[ObstacleKind, tuple[str, str]] = {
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
    named = snapshot.facts["named_files"].get(path)
    if named is None:
        return False
    return not named["is_regular"] or path not in snapshot.state["files"]


def is_as_wanted(snapshot: Snapshot, path: str, content: str | None) -> bool:
    """Whether the file is there, with this content and with the owner and mode that we give it."""
    named = snapshot.facts["named_files"].get(path)
    return named is not None and named["text"] == content and named["has_our_mode"]


def write_obstacle(snapshot: Snapshot, path: str, *, deleting: bool = False) -> tuple[str, str] | None:
    """Why the file or folder at `path` cannot be written, and what to do about it."""
    for place in (path, dirname(path), dirname(dirname(path))):
        obstacle = snapshot.facts["obstacles"].get(place)
        if not obstacle or (deleting and obstacle["kind"] in ("writable", "full")):
            continue
        # Two levels up, only what makes a whole tree untrustworthy counts.
        if obstacle["kind"] == "writable" or place != dirname(dirname(path)):
            message, hint = OBSTACLES[obstacle["kind"]]
            return message.format(obstacle["path"]), hint.format(obstacle["path"])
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
        variables = {*snapshot.applied.env, "GRUB_CMDLINE_LINUX_DEFAULT"}
        for line in text.split("\n"):
            is_foreign_variable = (
                diffs.SHOWABLE_NAME.match(line) and diffs.setting_name(line) not in variables
            )
            if not (is_foreign_variable or may_be_secret(line)):
                ours.add(line)
    return diffs.with_foreign_masked(text, ours, names)
