"""Applying patches to a source tree."""

from __future__ import annotations

import re
import tempfile
from typing import Sequence

from rocmfleet.host.errors import HostError
from rocmfleet.host.system.commands import attempt, tail


def apply_all(tree: str, patches: Sequence[Sequence[str]]) -> None:
    """Each patch is a name and its text. A hunk has to fit exactly, though it may have moved."""
    for name, text in patches:
        with tempfile.NamedTemporaryFile("w", dir=tree, encoding="utf-8", newline="") as patch:
            patch.write(text)
            patch.flush()
            status, output, errors = attempt(
                *("patch", "-p1", "--force", "--fuzz=0", "--no-backup-if-mismatch"),
                *("--input", patch.name),
                cwd=tree,
            )
        if status:
            wanted = r"^(?:patching file .*|Hunk #\d+ FAILED.*|can't find file.*)$"
            detail = "\n".join(re.findall(wanted, output, re.MULTILINE)) or tail(errors or output)
            raise HostError(
                f"The patch {name} does not apply:\n{detail}",
                "Each version of a source needs its own patch.",
            )
