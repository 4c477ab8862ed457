"""What the commands that reach hosts have in common."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import gevent

from rocmfleet.fleet.identity import RunIdentity
from rocmfleet.fleet.inventory import hosts as inventory
from rocmfleet.fleet.parallel import across
from rocmfleet.fleet.session import Session
from rocmfleet.fleet.transport import sudo
from rocmfleet.fleet.workspace.artifacts import Store
from rocmfleet.fleet.workspace.folder import folder_at
from rocmfleet.fleet.workspace.ledger import Ledger
from rocmfleet.plan.model.goals import Apply
from rocmfleet.report.model import HostReport
from rocmfleet.report.progress import Progress


@contextmanager
def showing(hosts: int, *, verbose: bool = False) -> Iterator[Progress]:
    progress = Progress(hosts, verbose=verbose)
    sudo.prompt.quiet = progress.pause
    drawing = gevent.spawn(progress.keep_drawing)
    try:
        yield progress
    finally:
        drawing.kill(block=False)
        progress.clear()


class Run:
    def __init__(
        self, limits: Sequence[str], parallel: int, *, message: str = "", connecting: bool = True
    ) -> None:
        self.root, self.parallel = Path.cwd(), parallel
        self.hosts = inventory.load(self.root, limits, connecting=connecting)
        # `rollback` and `remove` have to work however broken the folder's own files are.
        self.store = Store(self.root, {})
        self.ledger = Ledger(self.root, [host.name for host in self.hosts[0].inventory])
        self.identity = RunIdentity(self.root, message, ledger=self.ledger)

    def goals(self, *, retry: bool = False, overwrite: bool = True) -> dict[str, Apply]:
        folder = folder_at(self.root)
        self.store = folder.store
        profiles = folder.assign({host.name: inventory.profile_name(host) for host in self.hosts})
        self.identity.profiles = {name: profile.digest for name, profile in profiles.items()}
        return {name: Apply(profile, folder.fixes, retry, overwrite) for name, profile in profiles.items()}

    def sessions(self) -> list[Session]:
        return [Session(host, self.store, self.identity) for host in self.hosts]

    def visit(
        self,
        work: Callable[[Session], HostReport],
        sessions: Sequence[Session] | None = None,
        *,
        verbose: bool = False,
        has_more_to_do: Callable[[Session], bool] = lambda _: False,
    ) -> list[HostReport]:
        """Connect to each host and do the work. Stay only if more follows, and `--parallel` allows it."""
        chosen = self.sessions() if sessions is None else sessions

        def and_leave(session: Session) -> HostReport:
            try:
                return work(session)
            finally:
                if len(chosen) > self.parallel or not has_more_to_do(session):
                    session.connection.disconnect()

        with showing(len(chosen), verbose=verbose) as progress:
            return list(across(chosen, and_leave, progress, self.parallel).values())
