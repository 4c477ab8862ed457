"""Reading other people's modprobe.d files, and the kernel's command line."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from posixpath import basename, dirname

from rocmfleet.host import paths
from rocmfleet.host.probe.hardware import GPU_MODULES
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.profile.secrets import may_be_secret

PLAIN_OPTION = re.compile(r"""[A-Za-z0-9_][A-Za-z0-9_-]*=("?)[A-Za-z0-9_.,:/;+-]+\1""")
STUB = re.compile(r"(/usr)?(/bin/)?(true|false)")


@dataclass(frozen=True)
class Line:
    path: str
    number: int
    raw: tuple[str, ...]
    """As in the file, less our mark; several where they end in a backslash."""
    retired: bool

    @property
    def where(self) -> str:
        return f"{self.path}:{self.number}"

    @cached_property
    def text(self) -> str:
        return "".join(part.rstrip("\r").removesuffix("\\") for part in self.raw)

    @cached_property
    def command(self) -> tuple[str, str]:
        """What it does, and to which module."""
        verb, module = [*self.text.split(), "", ""][:2]
        return verb, module.replace("-", "_")

    @cached_property
    def options(self) -> dict[str, str]:
        verb, module = self.command
        pairs = (word.partition("=") for word in self.text.split()[2:] if verb == "options")
        return {
            f"{module}.{name.replace('-', '_')}": value.strip('"')
            for name, _, value in pairs
            if name[:1] != "#"
        }

    @property
    def blocks_driver(self) -> bool:
        if self.command == ("install", "amdgpu"):
            return bool(STUB.fullmatch(" ".join(self.text.split()[2:])))
        return self.command == ("blacklist", "amdgpu")

    @property
    def sets_gpu_options(self) -> bool:
        return self.command[0] == "options" and self.command[1] in GPU_MODULES

    @property
    def obstacle(self) -> str:
        """Why a profile could not say what an `options` line says; empty if it can."""
        if may_be_secret(self.text):
            return "it may hold a secret"
        if not all(PLAIN_OPTION.fullmatch(word) for word in self.text.split()[2:]):
            return "it has more than `name=value` pairs with plain values"
        return ""


@lru_cache(maxsize=256)
def lines_of(path: str, text: str) -> tuple[Line, ...]:
    """The lines of a modprobe.d file, with continued ones joined. Most hosts have the same files."""
    lines = []
    parts: list[str] = []
    for number, raw in enumerate(text.split("\n"), 1):
        parts.append(raw.removeprefix(paths.RETIRED))
        if not raw.endswith("\\"):
            lines.append(Line(path, number - len(parts) + 1, tuple(parts), raw.startswith(paths.RETIRED)))
            parts = []
    return tuple(lines)


def modprobe_lines(snapshot: Snapshot) -> list[Line]:
    """In kmod's order: by file name, and of two files with one name only the earlier folder's."""
    files = snapshot.facts["modprobe_files"]
    by_name = {basename(paths.MODPROBE): ""}
    for path in sorted(files, key=lambda path: paths.MODPROBE_DIRS.index(dirname(path))):
        by_name.setdefault(basename(path), path)
    return [
        line for _, path in sorted(by_name.items()) if path for line in lines_of(path, files[path]["text"])
    ]


def blacklisting_arguments(arguments: list[str]) -> list[str]:
    lists = r"(modprobe\.blacklist|module_blacklist|rd\.driver\.blacklist)=(.*,)?amdgpu(,.*)?"
    return [
        argument for argument in arguments if re.fullmatch(rf"{lists}|nomodeset|amdgpu\.modeset=0", argument)
    ]
