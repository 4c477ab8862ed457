"""ROCm's packages, and the repositories that they come from.

`plan/mechanisms/packages.py` plans them, and `host/mechanisms/packages.py` installs and removes them through
the interface in `host/platforms/package_manager.py`.
"""

from collections.abc import Sequence

from pyinfra.api import operation

from rocmfleet.operations.bridge import Commands, amend


@operation()
def rocm(
    version: str | None = None,
    source: str = "existing",
    packages: Sequence[str] | None = None,
    mirror: str | None = None,
    key: str | None = None,
) -> Commands:
    """Check or install a ROCm release.

    + version: the release, as a string
    + source: `existing` only checks; `amd` installs from AMD's repository, `distro` from the distribution's
    + packages: what to install in place of the default set
    + mirror: the address of a mirror of AMD's repository
    + key: a file in the fleet folder with the repository's signing key

    **Example:**

    .. code:: python

        operations.rocm(version="6.4.0", source="amd")
    """
    given = {"version": version, "source": source, "packages": packages, "mirror": mirror, "key": key}
    yield from amend("rocm", rocm=given)
