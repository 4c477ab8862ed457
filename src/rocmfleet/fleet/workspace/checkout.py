"""The git checkout that a fleet folder is in, if it is in one."""

import re
import shutil
import subprocess
import threading
from functools import cache
from pathlib import Path

COMMIT = re.compile(r"[0-9a-f]{40,64}")
asking = threading.Lock()


@cache
def run_git(root: Path, *arguments: str) -> str | None:
    if not shutil.which("git"):
        return None
    command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return None if done.returncode else done.stdout.decode(errors="replace").strip()


def git(root: Path, *arguments: str) -> str | None:
    """What git prints; None if it fails, as it does outside a checkout."""
    with asking:  # Or each host would start its own git before the first had answered.
        return run_git(root, *arguments)


def head(root: Path) -> str:
    """The commit that is checked out; empty if there is none."""
    return git(root, "rev-parse", "--verify", "HEAD") or ""


def has_edits(root: Path) -> bool:
    return bool(head(root) and git(root, "status", "--porcelain", "--", "."))


def contains(root: Path, commit: str) -> bool:
    """Whether a commit is part of what is checked out. One that was only fetched is not."""
    return (
        bool(COMMIT.fullmatch(commit))
        and git(root, "merge-base", "--is-ancestor", commit, "HEAD") is not None
    )
