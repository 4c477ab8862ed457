"""`extends`: the child wins, maps merge, lists add up, and a null drops an entry."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rocmfleet.problems import Problem, suggest
from rocmfleet.profile.document import Document, Trail

REPLACED_WHOLE = (("gpu",), ("devices",), ("runtime",), ("driver",))


def argument_name(argument: str) -> str:
    """To the kernel, `-` and `_` in a name are the same."""
    return argument.partition("=")[0].replace("-", "_")


def lists(data: Any) -> Iterator[list[str]]:
    if isinstance(data, list):
        yield data
    elif isinstance(data, dict):
        for value in data.values():
            yield from lists(value)


@dataclass
class Merged:
    data: dict[str, Any] = field(default_factory=dict)
    origins: dict[Trail, str] = field(default_factory=dict)
    """Where each value came from. A list item's trail ends in the item itself."""
    problems: list[Problem] = field(default_factory=list)

    def add(self, document: Document) -> None:
        for index, item in enumerate(document.data.get("without") or ()):
            self.drop(item, document.where("without", index))
        own = {key: value for key, value in document.data.items() if key not in ("extends", "without")}
        if isinstance(own.get("gpu"), str):
            own["gpu"] = [own["gpu"]]
        if isinstance(own.get("driver"), str):
            own["driver"] = {"source": own["driver"]}
        self.merge(self.data, own, document, ())

    def drop(self, unwanted: str, where: str) -> None:
        inherited = [item for items in lists(self.data) for item in items]
        for items in lists(self.data):
            items[:] = [item for item in items if unwanted not in (item, item.partition("=")[0])]
        if len(inherited) > sum(map(len, lists(self.data))):
            return
        if unwanted in self.data:
            self.problems.append(
                Problem(where, f"`{unwanted}` is a key, not an item of a list.", f"Write `{unwanted}: null`.")
            )
        else:
            self.problems.append(
                Problem(where, f"`{unwanted}` is not inherited.", suggest(unwanted, inherited))
            )

    def merge(self, into: dict[str, Any], layer: dict[str, Any], document: Document, trail: Trail) -> None:
        for written, value in layer.items():
            key = written.replace("-", "_") if trail[:1] == ("module_options",) else written
            here = (*trail, key)
            self.origins[here] = document.where(*trail, written)
            if value is None or here in REPLACED_WHOLE:
                into.pop(key, None)
            if isinstance(value, dict):
                self.merge(into.setdefault(key, {}), value, document, here)
            elif isinstance(value, list):
                if trail == ("prepend",):  # In a search path the first folder wins, so the child's go first.
                    into[key] = add_up(value, into.get(key, []), by_name=False)
                else:
                    into[key] = add_up(into.get(key, []), value, by_name=here == ("kernel_args",))
                self.origins |= {(*here, item): document.where(*here, n) for n, item in enumerate(value)}
            elif value is not None:
                into[key] = value


def add_up(inherited: list[str], own: list[str], *, by_name: bool) -> list[str]:
    replaced = set(map(argument_name, own)) if by_name else set()
    kept = [item for item in inherited if argument_name(item) not in replaced]
    return list(dict.fromkeys(kept + own))
