"""Snapshots saved to a folder, so that a profile can be reviewed with no host switched on."""

import json
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from rocmfleet.host.wire import HostError

FORMAT = 1
# Answers about the moment, or about this machine's own files.
PASSING = ("inspect ", "occupancy", "kfd-users", "archive ", "build ")


def path_of(folder: Path, host: str) -> Path:
    return folder / f"{quote(host, safe='@')}.json"


def save(folder: Path, host: str, facts: Mapping[str, str]) -> None:
    kept = {key: text for key, text in facts.items() if not key.startswith(PASSING)}
    path_of(folder, host).write_text(
        json.dumps({"format": FORMAT, "facts": kept}, indent=1, sort_keys=True) + "\n"
    )


def load(folder: Path, host: str) -> dict[str, str]:
    path, hint = path_of(folder, host), f"Run `rocmfleet status --save {folder}` while the host is on."
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] == FORMAT and all(isinstance(text, str) for text in saved["facts"].values()):
            return dict(saved["facts"])
    except FileNotFoundError:
        raise HostError(f"There is no {path}.", hint, "unreachable") from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass
    raise HostError(f"{path} is not a snapshot that this release can read.", hint)
