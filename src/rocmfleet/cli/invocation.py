"""What the commands that reach hosts have in common."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import gevent

from rocmfleet.fleet import parallel
from rocmfleet.fleet.inventory import hosts as inventory
from rocmfleet.fleet.session import Session
from rocmfleet.fleet.transport import sudo
from rocmfleet.fleet.workspace.artifacts import Store
from rocmfleet.fleet.workspace.folder import folder_at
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
    def __init__(self, limits: Sequence[str], *, connecting: bool = True) -> None:
        self.root = Path.cwd()
        self.hosts = inventory.load(self.root, limits, connecting=connecting)
        # `rollback` and `remove` have to work however broken the folder's own files are.
        self.store = Store(self.root, {})

    def goals(self, *, retry: bool = False) -> dict[str, Apply]:
        folder = folder_at(self.root)
        self.store = folder.store
        profiles = folder.assign({host.name: inventory.profile_name(host) for host in self.hosts})
        return {name: Apply(profile, folder.fixes, retry) for name, profile in profiles.items()}

    def sessions(self) -> list[Session]:
        return [Session(host, self.store) for host in self.hosts]

    def visit(
        self,
        work: Callable[[Session], HostReport],
        sessions: Iterable[Session] | None = None,
        *,
        verbose: bool = False,
    ) -> list[HostReport]:
        """Connect to each host, do the work, and leave."""

        def and_leave(session: Session) -> HostReport:
            try:
                return work(session)
            finally:
                session.connection.disconnect()

        chosen = self.sessions() if sessions is None else list(sessions)
        with showing(len(chosen), verbose=verbose) as progress:
            return list(parallel.across(chosen, and_leave, progress).values())
