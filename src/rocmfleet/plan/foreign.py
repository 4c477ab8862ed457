"""Reading the GPU settings in other people's files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import basename, dirname

from rocmfleet.host import paths
from rocmfleet.host.edits import retirement_mark
from rocmfleet.host.probe import GPU_MODULES, concerns_gpu
from rocmfleet.plan.snapshot import Snapshot

ASSIGNMENT = re.compile(
    r"""\s*(?:export\s+)?([A-Za-z_]\w*)=("[^"`]*"|'[^']*'|[^\s;&|`"'()\\]*)\s*(?:\s#.*)?"""
)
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

    @property
    def text(self) -> str:
        return "".join(part.rstrip("\r").removesuffix("\\") for part in self.raw)

    @property
    def command(self) -> tuple[str, str]:
        """Of a modprobe.d line: what it does, and to which module."""
        verb, module = [*self.text.split(), "", ""][:2]
        return verb, module.replace("-", "_")

    @property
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
    def variable(self) -> tuple[str, str] | None:
        """Of a line that does nothing but set one variable."""
        found = ASSIGNMENT.fullmatch(self.text)
        return (found[1], found[2].strip("\"'")) if found and len(self.raw) == 1 else None

    @property
    def adoptable(self) -> bool:
        """A profile can say what it says. Search paths stay: they often name other folders too."""
        if self.path.endswith(".conf"):
            return self.command[0] == "options" and self.command[1] in GPU_MODULES
        return bool(
            self.variable
            and concerns_gpu(self.text)
            and (
                concerns_gpu(self.variable[0])
                or re.fullmatch(r"(:?(/opt/rocm[^:]*|\$\{?\w*PATH\}?))+", self.variable[1])
            )
        )


def lines_of(path: str, text: str) -> Iterator[Line]:
    mark, ours = retirement_mark(path), False
    parts: list[str] = []
    for number, raw in enumerate(text.split("\n"), 1):
        ours = ours or raw.startswith(paths.BEGIN)
        if not ours:
            parts.append(raw.removeprefix(mark))
            if not raw.endswith("\\"):
                yield Line(path, number - len(parts) + 1, tuple(parts), raw.startswith(mark))
                parts = []
        ours = ours and not raw.startswith(paths.END)


def modprobe_lines(snapshot: Snapshot) -> list[Line]:
    """In kmod's order: by file name, and of two files with one name only the earlier folder's."""
    found = snapshot.each("modprobe")
    by_name = {basename(paths.MODPROBE): ""}
    for path in sorted(found, key=lambda path: paths.MODPROBE_DIRS.index(dirname(path))):
        by_name.setdefault(basename(path), path)
    return [line for _, path in sorted(by_name.items()) if path for line in lines_of(path, found[path])]


def variable_lines(snapshot: Snapshot) -> list[Line]:
    return [line for path, text in snapshot.each("variables").items() for line in lines_of(path, text)]


def blacklisting_arguments(arguments: list[str]) -> list[str]:
    lists = r"(modprobe\.blacklist|module_blacklist|rd\.driver\.blacklist)=(.*,)?amdgpu(,.*)?"
    return [one for one in arguments if re.fullmatch(rf"{lists}|nomodeset|amdgpu\.modeset=0", one)]
