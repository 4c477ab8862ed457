"""Writing a file on the control machine, so that a full disk cannot cost the one that was there."""

import os
import shutil
from pathlib import Path


def replace_file(path: Path, text: str) -> None:
    """Write beside the file and rename. A device or a pipe, such as /dev/stdout, is simply written to."""
    if path.exists() and (not path.is_file() or not os.access(path.resolve().parent, os.W_OK)):
        path.write_text(text, encoding="utf-8")
        return
    path = path.resolve()
    staged = path.with_name(f".rocmfleet-{os.urandom(6).hex()}")
    try:
        with staged.open("x", encoding="utf-8") as file:
            if path.exists():
                shutil.copymode(path, staged)
            file.write(text)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
