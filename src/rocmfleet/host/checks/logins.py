"""Real logins: the environment that one gets, and proof that a change has not broken them."""

from __future__ import annotations

import contextlib
import os
import pwd
import shutil
import tempfile
from typing import Iterator, NamedTuple

from rocmfleet.host.checks import accounts, processes
from rocmfleet.host.checks.records import NOTHING, JobResult, OwnSettings
from rocmfleet.host.reading import which
from rocmfleet.host.server import SEARCH_PATH
from rocmfleet.host.system import people

LOGIN_SECONDS = 30
# Above what execve takes with the usual stack limit, so that no real environment is cut short.
KEPT_OUTPUT = 4 << 20


def log_in(user: pwd.struct_passwd, arguments: list[str], typed: str = "") -> JobResult:
    """Start the user's login shell through PAM, as at a console."""
    shell = []
    if not people.has_shell(user):
        shell = ["--shell", which("bash") or "/bin/sh"]
    command = [which("su") or "su", "--login", *shell, user.pw_name, *arguments]
    return processes.run_as(pwd.getpwuid(0), dict(os.environ), command, LOGIN_SECONDS, typed, KEPT_OUTPUT)


def environment(user: pwd.struct_passwd) -> dict[str, str] | None:
    """The variables that a login of the user gets; None if it fails."""
    marker = os.urandom(8).hex()  # Start-up files may print anything before it.
    outcome = log_in(user, ["-c", f"printf {marker}; /usr/bin/env -0"])
    _, reached, listing = outcome["output"].partition(marker)
    if not reached or outcome["status"] != 0:
        return None
    pairs = (entry.partition("=") for entry in listing.split("\0")[:-1])
    return {name: value for name, equals, value in pairs if name and equals}


def shell_works() -> bool:
    """Whether an interactive login gets through the system's start-up files, and can run a program."""
    outcome = log_in(accounts.nobody(), ["--", "-i"], "/usr/bin/env printf 'logged%sin' -\n")
    return "logged-in" in outcome["output"]


class Login(NamedTuple):
    """The environments of a user. Each is None if its login fails."""

    own: dict[str, str] | None
    system: dict[str, str] | None
    """What they would get without their own start-up files."""
    for_checks: dict[str, str]


def merged(
    own: dict[str, str] | None, system: dict[str, str] | None, ignoring: OwnSettings
) -> dict[str, str]:
    """A user's own environment, with the system's in place of what is ignored or cannot be had."""
    if not own or ignoring["all"]:
        return system or own or {"PATH": SEARCH_PATH}
    return {**own, **{name: system[name] for name in ignoring["names"] if system and name in system}}


@contextlib.contextmanager
def check_environment(
    user: pwd.struct_passwd, *, named: bool, ignoring: OwnSettings = NOTHING
) -> Iterator[Login]:
    """The environment for checks.

    A user whom the profile names gets their own. Any other gets the system-wide one and an empty home
    folder, so that nothing is read from a real one.
    """
    system = environment(accounts.nobody())
    own = environment(user) if named else system
    env = {**merged(own, system, ignoring), "USER": user.pw_name, "LOGNAME": user.pw_name}
    if named:
        yield Login(own, system, {**env, "HOME": user.pw_dir, "PWD": user.pw_dir})
        return
    home = tempfile.mkdtemp(prefix="rocmfleet-check-", dir="/tmp")
    try:
        os.chown(home, user.pw_uid, user.pw_gid)
        yield Login(own, system, {**env, "HOME": home, "PWD": home})
    finally:
        shutil.rmtree(home, ignore_errors=True)
