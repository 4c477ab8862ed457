"""Building a recipe on a build host, once for each platform and set of inputs."""

from pathlib import Path

from rocmfleet.fleet.session import Session
from rocmfleet.fleet.transport.link import Transfer
from rocmfleet.fleet.workspace import artifacts
from rocmfleet.host import recipes
from rocmfleet.host.errors import HostError
from rocmfleet.profile.model import Archive
from rocmfleet.profile.recipe import Recipe


def build(session: Session, recipe: Recipe, platform: str) -> Archive:
    """Build a recipe in a session that has not asked for root. The log is kept whether it succeeds or not."""
    root, connection = session.store.root, session.connection
    stem = root / artifacts.BUILDS / recipe.build_name(platform)
    path, partial, log_path = (Path(f"{stem}{suffix}") for suffix in (".tar.gz", ".partial", ".log"))
    path.parent.mkdir(parents=True, exist_ok=True)
    show = connection.progress
    with log_path.open("w", buffering=1) as log:

        def progress(line: str) -> None:
            log.write(line + "\n")
            show(line)

        connection.progress = progress
        try:
            with partial.open("wb") as sink:
                transfer = Transfer(session.store.offered, on_bytes=sink.write)
                sha256 = connection.call_with(transfer, recipes.build, recipe.data)
            if artifacts.checksum(partial) != sha256:
                raise HostError("The archive was damaged on its way here.", "Build again.")
            partial.replace(path)
        except HostError as error:
            log.write(error.message + "\n")
            errors = [line for line in log_path.read_text().splitlines() if "error" in line.lower()][:3]
            error.message = "\n".join([error.message, *errors])
            error.hint = f"{error.hint} The log is {log_path.relative_to(root)}.".strip()
            raise
        finally:
            partial.unlink(missing_ok=True)
    Path(f"{path}.sha256").write_text(f"{sha256}  {path.name}\n")
    return Archive(path, sha256)
