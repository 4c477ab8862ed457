"""Answering the control machine's calls until it closes the link."""

from __future__ import annotations

import os

from rocmfleet.host import errors, paths
from rocmfleet.host.reading import only_root_writes, read, untrusted_part
from rocmfleet.host.wire import ANSWER, ERROR, peer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rocmfleet.host.records import Call

PACKAGE = "rocmfleet.host."
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PROXY_NAMES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")


def function_named(name: str) -> Any:
    """The function that a call names, by its module's path within this package and its own name."""
    module, _, function = name.rpartition(".")
    return getattr(__import__(PACKAGE + module, fromlist=[function]), function)


def answer(questions: list[Call]) -> list[Any]:
    """Make several calls, and give what each returned."""
    return [function_named(question["function"])(**question["arguments"]) for question in questions]


def proxy_variables() -> dict[str, str]:
    """The proxy settings that `sudo apt` gets from /etc/environment."""
    text = "" if untrusted_part(paths.ENVIRONMENT) else read(paths.ENVIRONMENT) or ""
    pairs = (line.strip().replace("export ", "", 1).partition("=") for line in text.split("\n"))
    return {
        name: value.strip("\"'")
        for name, _, value in pairs
        if name.lower() in PROXY_NAMES and "\0" not in value
    }


def clean_environment() -> None:
    """Older Debian lets the group staff write to /usr/local; root runs nothing from there then."""
    folders = [folder for folder in SEARCH_PATH.split(":") if os.path.isdir(folder)]
    trusted = [folder for folder in folders if only_root_writes(folder) and only_root_writes(folder + "/..")]
    os.environ.clear()
    os.environ.update(PATH=":".join(trusted), LC_ALL="C", HOME="/root", DEBIAN_FRONTEND="noninteractive")
    os.environ.update(proxy_variables())
    os.umask(0o022)
    os.chdir("/")


def serve() -> None:
    clean_environment()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Both streams reach the control machine as one.
    while peer.listening:
        try:
            call: Call = peer.receive()
        except (EOFError, OSError):
            break
        try:
            peer.send(ANSWER, answer([call])[0])
        except Exception as error:
            peer.send(ERROR, errors.as_record(error))
            break  # Part of an upload may still be on its way.
    os._exit(0)
