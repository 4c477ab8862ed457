"""Patched runtimes, each in a prefix of its own, with /opt/rocm-patched linked to the active one.

`plan/mechanisms/runtime.py` plans them, and `host/mechanisms/runtime.py` unpacks, checks and switches them.
"""

from collections.abc import Sequence

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, amend


@operation()
def runtime(
    archive: str | None = None,
    sha256: str | None = None,
    build: str | None = None,
    pythons: Sequence[str] | None = None,
) -> Commands:
    """Install a patched runtime; with no arguments, go back to the stock one.

    + archive: a tar file of an install prefix, in the fleet folder
    + sha256: the archive's checksum
    + build: in place of an archive, a recipe that `rocmfleet build` has built
    + pythons: environments whose PyTorch has to use the runtime in place of its own

    **Example:**

    .. code:: python

        operations.runtime(build="rdna1-coarse-grain", pythons=["/opt/venvs/torch"])
    """
    given = {"archive": archive, "sha256": sha256, "build": build}
    yield from amend("runtime", runtime=given if archive or build else None, pythons=pythons)
