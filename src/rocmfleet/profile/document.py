"""YAML read as text: `6.10` stays 6.10 and `off` stays off, and every value keeps its line."""

import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rocmfleet.problems import InputError, Problem

MAX_BYTES = 256 << 10
MAX_DEPTH = 20
MAX_VALUES = 20_000
MAX_CHARACTERS = 1 << 20
NULLS = ("", "~", "null", "Null", "NULL")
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


def line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1


class Builder:
    """Works on parser events, so that limits hold before anything large is built."""

    def __init__(self, name: str, events: Iterator[Any]) -> None:
        self.name, self.events = name, events
        self.lines: dict[Trail, int] = {}
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.problems: list[Problem] = []
        self.count = self.characters = 0

    def problem(self, event: Any, message: str, hint: str = "") -> Problem:
        return Problem(f"{self.name}:{line_of(event)}", message, hint)

    def value(self, event: Any, trail: Trail) -> Any:
        self.lines.setdefault(trail, line_of(event))
        count_before, characters_before = self.count, self.characters
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                hint = "Define it above with `&`, or quote a value that starts with `*`."
                raise InputError(self.problem(event, f"There is no anchor `{event.anchor}`.", hint))
            found, count, characters = self.anchors[event.anchor]
            self.spend(event, count, characters, trail)
            return found
        self.spend(event, 1, len(getattr(event, "value", "")), trail)
        if event.tag and not event.tag.endswith((":str", ":int", ":float", ":map", ":seq")):
            raise InputError(self.problem(event, f"`{event.tag}` is a YAML tag.", "Quote the value."))
        if isinstance(event, yaml.ScalarEvent):
            found = None if event.value in NULLS and not (event.style or event.tag) else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            items = self.until(yaml.SequenceEndEvent)
            found = [self.value(item, (*trail, index)) for index, item in enumerate(items)]
        else:
            found = self.mapping(trail)
        if event.anchor:
            self.anchors[event.anchor] = found, self.count - count_before, self.characters - characters_before
        return found

    def spend(self, event: Any, count: int, characters: int, trail: Trail) -> None:
        self.count += count
        self.characters += characters
        if self.count > MAX_VALUES or self.characters > MAX_CHARACTERS or len(trail) > MAX_DEPTH:
            limit = f"over {MAX_VALUES} values or 1 MiB of text, aliases expanded, or {MAX_DEPTH} levels"
            raise InputError(self.problem(event, f"The file has {limit}."))

    def until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self.events), end):
            yield event

    def mapping(self, trail: Trail) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self.until(yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                hint = "Quote a value that starts with `{` or `[`."
                raise InputError(self.problem(event, "A key has to be plain text.", hint))
            key = event.value
            self.spend(event, 0, len(key), trail)
            if key in own:
                first = self.lines[(*trail, key)]
                self.problems.append(
                    self.problem(event, f"`{key}` is given twice, first on line {first}.", "Keep one.")
                )
            self.lines[(*trail, key)] = line_of(event)
            value = self.value(next(self.events), (*trail, key))
            if key != "<<":
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise InputError(self.problem(event, "`<<` merges maps only."))
                merged = source | merged
        return merged | own


def syntax_problem(name: str, text: str, error: yaml.MarkedYAMLError) -> Problem:
    line = error.problem_mark.line if error.problem_mark else 0
    nearby = text.split("\n")[line : line + 1]
    if nearby and re.match(r" *\t", nearby[0]):
        return Problem(f"{name}:{line + 1}", "The line is indented with a tab.", "Use spaces.")
    if nearby and nearby[0].startswith("```"):
        return Problem(f"{name}:{line + 1}", "This is a Markdown fence, not YAML.", "Delete the line.")
    begun = f" {error.context} on line {error.context_mark.line + 1}" if error.context_mark else ""
    hint = "Check the indentation, and quote a value that holds `: ` or starts with punctuation."
    return Problem(f"{name}:{line + 1}", f"Not valid YAML: {error.problem}{begun}.", hint)


def parse(name: str, text: str) -> Document:
    if found := re.search(
        r"(?m)^[^#\n]*?(?:^|:|-) *([\u00a0\u3000])|^[^#\"'\n]*?([\u201c\u201d\u2018\u200b])", text
    ):
        where = f"{name}:{text.count(chr(10), 0, found.end()) + 1}"
        code = f"U+{ord(found[1] or found[2]):04X}"
        raise InputError(
            Problem(where, f"There is a typographic space or quote ({code}).", "Type a plain one.")
        )
    events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    builder = Builder(name, events)
    try:
        starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
        found_values = [value for _ in starts if (value := builder.value(next(events), ())) is not None]
    except yaml.MarkedYAMLError as error:
        raise InputError(syntax_problem(name, text, error)) from None
    except yaml.reader.ReaderError as error:
        raise InputError(Problem(name, f"Not plain text: {error.reason}.", "Save it as UTF-8.")) from None
    if not found_values:
        raise InputError(Problem(f"{name}:1", "The file is empty.", "Fill it in, or delete it."))
    if len(found_values) > 1:
        raise InputError(Problem(name, "The file holds several YAML documents.", "Keep one to a file."))
    return Document(name, found_values[0], builder.lines, tuple(builder.problems))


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
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.suffix.lower() in SUFFIXES and not path.name.startswith("."):
            if path.stem in found:
                twin = f"{found[path.stem].name} has the same name."
                raise InputError(Problem(f"{folder.name}/{path.name}", twin, "Keep one."))
            found[path.stem] = path
    return found
