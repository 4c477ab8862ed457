"""Snapshots saved to a folder, so that a profile can be reviewed with no host switched on."""

import json
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from rocmfleet.host.wire import HostError
from rocmfleet.plan import redaction
from rocmfleet.plan.snapshot import Snapshot
from rocmfleet.report.saving import replace_file

FORMAT = 1
# Answers about the moment, or about this machine's own files.
PASSING = ("inspect ", "occupancy", "kfd-users", "archive ", "build ")


def path_of(folder: Path, host: str) -> Path:
    return folder / f"{quote(host, safe='@')}.json"


def save(folder: Path, host: str, facts: Mapping[str, str]) -> None:
    """Snapshots get shared and committed, so what is private in other people's files is left out."""
    snapshot = Snapshot({key: text for key, text in facts.items() if not key.startswith(PASSING)})
    saved = {"format": FORMAT, "facts": redaction.for_saving(snapshot)}
    try:
        replace_file(path_of(folder, host), json.dumps(saved, indent=1, sort_keys=True) + "\n")
    except OSError as error:
        raise HostError(
            f"{path_of(folder, host)} was not written: {error.strerror}.", "Mend that, then run again."
        ) from None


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
