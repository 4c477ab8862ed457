"""YAML read as text: `6.10` stays 6.10 and `off` stays off, and every value keeps its line."""

import re
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from yaml.composer import Composer, ComposerError

from rocmfleet.problems import InputError, Problem

MAX_BYTES = 256 << 10
MAX_DEPTH = 20
MAX_VALUES = 20_000
MAX_CHARACTERS = 1 << 20
HARMLESS_TAGS = (":str", ":int", ":float", ":map", ":seq")
SUFFIXES = (".yaml", ".yml")

Trail = tuple[str | int, ...]


@dataclass(frozen=True)
class Document:
    name: str
    data: Any
    lines: dict[Trail, int] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()

    def where(self, *trail: str | int) -> str:
        """The line of a value, or of the nearest thing around it."""
        while trail and trail not in self.lines:
            trail = trail[:-1]
        return f"{self.name}:{self.lines.get(trail, 1)}" if self.lines else self.name


def line_of(item: Any) -> int:
    """The line on which a YAML node or event begins."""
    return int(item.start_mark.line) + 1


def too_large(where: str) -> InputError:
    limit = f"over {MAX_VALUES} values or 1 MiB of text, aliases expanded, or {MAX_DEPTH} levels"
    return InputError(Problem(where, f"The file has {limit}."))


class Loader(Composer, yaml.CSafeLoader):
    """libyaml's parser under Python's composer: its own would overflow the C stack on a deep file."""

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        mark: Any = event.start_mark
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML lets an anchor be defined again.
            if event.tag and not event.tag.endswith(HARMLESS_TAGS):
                raise ComposerError(None, None, f"`{event.tag}` is a YAML tag.", mark, "Quote the value.")
        elif event.anchor not in self.anchors or self.anchors[event.anchor].end_mark is None:
            hint = "Define it above with `&`, or quote a value that starts with `*`."
            raise ComposerError(None, None, f"There is no anchor `{event.anchor}`.", mark, hint)
        return super().compose_node(parent, index)


class Builder:
    """Turns YAML nodes into text, lists and maps. Each alias counts towards the limits where it is used."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: dict[Trail, int] = {}
        self.problems: list[Problem] = []
        self.count = self.characters = 0

    def problem(self, node: yaml.Node, message: str, hint: str = "") -> Problem:
        return Problem(f"{self.name}:{line_of(node)}", message, hint)

    def value(self, node: yaml.Node, trail: Trail) -> Any:
        self.lines.setdefault(trail, line_of(node))
        self.count += 1
        if isinstance(node, yaml.ScalarNode):
            self.characters += len(node.value)
        if self.count > MAX_VALUES or self.characters > MAX_CHARACTERS or len(trail) > MAX_DEPTH:
            raise too_large(f"{self.name}:{line_of(node)}")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*trail, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, trail)
        return None if node.tag.endswith(":null") else node.value

    def mapping(self, node: yaml.MappingNode, trail: Trail) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                hint = "Quote a value that starts with `{` or `[`."
                raise InputError(self.problem(key_node, "A key has to be plain text.", hint))
            key = key_node.value
            self.characters += len(key)
            if key in own:
                message = f"`{key}` is given twice, first on line {self.lines[(*trail, key)]}."
                self.problems.append(self.problem(key_node, message, "Keep one."))
            self.lines[(*trail, key)] = line_of(key_node)
            value = self.value(value_node, (*trail, key))
            if key != "<<":
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise InputError(self.problem(key_node, "`<<` merges maps only."))
                merged = source | merged
        return merged | own


def syntax_problem(name: str, text: str, error: yaml.MarkedYAMLError) -> Problem:
    line = error.problem_mark.line if error.problem_mark else 0
    if isinstance(error, ComposerError):
        return Problem(f"{name}:{line + 1}", str(error.problem), error.note or "")
    nearby = text.split("\n")[line : line + 1]
    if nearby and re.match(r" *\t", nearby[0]):
        return Problem(f"{name}:{line + 1}", "The line is indented with a tab.", "Use spaces.")
    if nearby and nearby[0].startswith("```"):
        return Problem(f"{name}:{line + 1}", "This is a Markdown fence, not YAML.", "Delete the line.")
    begun = f" {error.context} on line {error.context_mark.line + 1}" if error.context_mark else ""
    hint = "Check the indentation, and quote a value that holds `: ` or starts with punctuation."
    return Problem(f"{name}:{line + 1}", f"Not valid YAML: {error.problem}{begun}.", hint)


def parse(name: str, text: str) -> Document:
    if typographic := re.search(
        r"(?m)^[^#\n]*?(?:^|:|-) *([\u00a0\u3000])|^[^#\"'\n]*?([\u201c\u201d\u2018\u200b])", text
    ):
        where = f"{name}:{text.count(chr(10), 0, typographic.end()) + 1}"
        code = f"U+{ord(typographic[1] or typographic[2]):04X}"
        raise InputError(
            Problem(where, f"There is a typographic space or quote ({code}).", "Type a plain one.")
        )
    builder = Builder(name)
    try:
        documents = [
            builder.value(node, ())
            for node in yaml.compose_all(text, Loader)
            if not node.tag.endswith(":null")
        ]
    except RecursionError:
        raise too_large(name) from None
    except yaml.MarkedYAMLError as error:
        raise InputError(syntax_problem(name, text, error)) from None
    except yaml.reader.ReaderError as error:
        raise InputError(Problem(name, f"Not plain text: {error.reason}.", "Save it as UTF-8.")) from None
    if not documents:
        raise InputError(Problem(f"{name}:1", "The file is empty.", "Fill it in, or delete it."))
    if len(documents) > 1:
        raise InputError(Problem(name, "The file holds several YAML documents.", "Keep one to a file."))
    return Document(name, documents[0], builder.lines, tuple(builder.problems))


def read_text(path: Path, name: str, limit: int = MAX_BYTES) -> str:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(Problem(name, "It is not a regular file.", "Check where it links to."))
        if path.stat().st_size > limit:
            raise InputError(Problem(name, f"The file is larger than {limit >> 10} KiB."))
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(Problem(name, f"{error.strerror}.")) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(Problem(f"{name}:{line}", "The file is not UTF-8.", "Save it as UTF-8.")) from None


def load(path: Path, name: str) -> Document:
    return parse(name, read_text(path, name))


def index(folder: Path) -> dict[str, Path]:
    """The YAML files of a folder, by name without the suffix."""
    paths: dict[str, Path] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.suffix.lower() in SUFFIXES and not path.name.startswith("."):
            if path.stem in paths:
                twin = f"{paths[path.stem].name} has the same name."
                raise InputError(Problem(f"{folder.name}/{path.name}", twin, "Keep one."))
            paths[path.stem] = path
    return paths
