"""What only the control machine can know, kept in `.rocmfleet/` in the fleet folder.

That is where each host stood when it was last seen, and which hosts the last run was for. A host that is
switched off cannot say either.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rocmfleet.host.reading import signature
from rocmfleet.host.records import RunStamp, State
from rocmfleet.problems import InputError, Problem
from rocmfleet.profile.model import digest
from rocmfleet.report.saving import replace_file
from rocmfleet.rollout.positions import Position, Standing

FORMAT = 1
FOLDER, NAME = ".rocmfleet", "ledger.json"


@dataclass(frozen=True)
class RunRecord:
    id: str
    time: float
    profiles: dict[str, str]
    """The digest of the profile of each host that it was for, whether or not the host was on."""
    changed: list[str]


def folder_for(root: Path) -> Path:
    """A fleet folder that this user cannot write to has its ledger among the user's own state."""
    inside = root / FOLDER
    if os.access(inside if inside.exists() else root, os.W_OK):
        return inside
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return home / "rocmfleet" / digest(str(root.resolve()))[:16]


def position_from(stored: dict[str, Any]) -> Position:
    sets: dict[str, Any] = {
        key: frozenset(map(str, stored[key])) for key in ("checks", "ignored", "brings", "failed_with")
    }
    texts = {key: str(stored[key]) for key in ("group", "profile", "hardware")}
    return Position(standing=Standing(stored["standing"]), **{**texts, **sets})


def problem(path: Path, message: str, hint: str) -> InputError:
    return InputError(Problem(str(path), message, hint))


class Ledger:
    def __init__(self, root: Path, hosts: Collection[str]) -> None:
        """`hosts` are all those of the inventory. Any other is forgotten."""
        self.folder, self.hosts = folder_for(root), set(hosts)
        self.path = self.folder / NAME
        # A user who cannot write the fleet folder's own ledger still goes by it.
        self.sources = {root / FOLDER / NAME, self.path}
        self.positions: dict[str, Position] = {}
        self.last_run: RunRecord | None = None
        self.read_at: list[str] = []

    def signatures(self) -> list[str]:
        return [signature(str(path)) for path in self.sources if path.exists()]

    def read(self, path: Path) -> None:
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT:
                raise problem(
                    path, "It was written by a newer release.", "Upgrade rocmfleet on this machine."
                )
            self.positions |= {
                name: position_from(one) for name, one in stored["hosts"].items() if name in self.hosts
            }
            if run := stored["last_run"]:
                self.last_run = RunRecord(
                    run["id"], float(run["time"]), dict(run["profiles"]), list(run["changed"])
                )
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            hint = "Delete it. Hosts that failed and are now switched off are then forgotten."
            raise problem(path, "It is damaged.", hint) from None

    def load(self) -> None:
        """Bring the attributes up to date. `positions` stays the same object."""
        try:
            now = self.signatures()
            if now != self.read_at:
                self.positions.clear()
                self.last_run = None
                for path in sorted(filter(Path.exists, self.sources), key=os.path.getmtime):
                    self.read(path)
                self.read_at = now
        except OSError as error:
            raise problem(
                Path(error.filename or self.path), f"{error.strerror}.", "Make it readable."
            ) from None

    def save(self) -> None:
        stored = {
            "format": FORMAT,
            "hosts": {name: vars(position) for name, position in self.positions.items()},
            "last_run": self.last_run and asdict(self.last_run),
        }
        replace_file(self.path, json.dumps(stored, default=sorted) + "\n")
        self.read_at = self.signatures()

    def make_folder(self) -> None:
        if not self.folder.is_dir():
            self.folder.mkdir(parents=True, exist_ok=True)
            shutil.copymode(self.folder.parent, self.folder)  # Those who share the fleet folder share this.
            (self.folder / ".gitignore").write_text("*\n")

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Load, and save what the block changes, with other runs from this folder kept out meanwhile."""
        try:
            self.make_folder()
            with ExitStack() as stack:
                lock = os.open(self.folder, os.O_RDONLY)
                stack.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # gevent puts a close off until it is idle.
                self.load()
                before = dict(self.positions), self.last_run
                try:
                    yield
                finally:
                    if (self.positions, self.last_run) != before:
                        self.save()
        except OSError as error:
            raise problem(
                self.path, f"It cannot be written: {error.strerror}.", "Fix that, then run again."
            ) from None

    def is_finishing(self, host: str, state: State, profiles: Mapping[str, str]) -> bool:
        """Whether changing this host only finishes the last run, which was for it too and missed it."""
        last, theirs = self.last_run, state["last_run"]
        if not last or host not in last.profiles or (theirs and theirs["id"] == last.id):
            return False
        return all(last.profiles.get(name, profile) == profile for name, profile in profiles.items())

    def note_change(self, run: RunStamp, host: str, profiles: Mapping[str, str]) -> None:
        last = self.last_run
        if not last or last.id != run["id"]:
            last = RunRecord(run["id"], run["time"], {}, [])
        changed = sorted({*last.changed, host})
        self.last_run = replace(
            last, time=run["time"], profiles={**last.profiles, **profiles}, changed=changed
        )
