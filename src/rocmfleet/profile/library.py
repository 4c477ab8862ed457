"""The profiles of a fleet folder."""

from collections.abc import Collection, Iterable
from pathlib import Path

from rocmfleet.problems import InputError, Problem, suggest
from rocmfleet.profile import document, schema, values
from rocmfleet.profile.document import Document
from rocmfleet.profile.merge import Merged
from rocmfleet.profile.model import Profile
from rocmfleet.profile.resolve import Resolver

MAX_ANCESTRY = 32


class Library:
    """Reads each file once, and reports all that is wrong with a profile in one pass."""

    def __init__(self, root: Path, fixes: Collection[str]) -> None:
        self.root, self.fixes = root, fixes
        self.paths = document.index(root / "profiles")
        self._read: dict[str, tuple[Document, list[Problem]]] = {}

    def checked(self, layer: Document) -> list[Problem]:
        return [*schema.check(layer, "profile"), *values.problems(layer, self.fixes)]

    def read(self, name: str) -> tuple[Document, list[Problem]]:
        if name not in self._read:
            shown = f"profiles/{self.paths[name].name}"
            try:
                layer = document.load(self.paths[name], shown)
                self._read[name] = layer, self.checked(layer)
            except InputError as error:
                self._read[name] = Document(shown, {}), list(error.problems)
        return self._read[name]

    def ancestry(self, name: str, path: tuple[str, ...], layers: dict[str, Document]) -> list[Problem]:
        """Add parents before children to `layers`. One that is reached twice counts once."""
        layer, problems = self.read(name)
        problems, path = list(problems), (*path, name)
        for index, written in values.entries(layer.data, "extends"):
            parent, where = self.stem(written), layer.where("extends", index)
            if parent in path:
                chain = " -> ".join([*path[path.index(parent) :], parent])
                problems.append(Problem(where, f"`extends` goes in a circle: {chain}.", "Drop one link."))
            elif parent not in self.paths:
                problems.append(
                    Problem(where, f"There is no profile `{parent}`.", suggest(parent, self.paths))
                )
            elif len(path) >= MAX_ANCESTRY:
                problems.append(Problem(where, f"`extends` goes over {MAX_ANCESTRY} profiles deep."))
            elif parent not in layers:
                problems += self.ancestry(parent, path, layers)
        layers[name] = layer
        return problems

    def stem(self, name: str) -> str:
        return name if name in self.paths else name.removesuffix(".yaml").removesuffix(".yml")

    def merged(self, name: str) -> Merged:
        layers: dict[str, Document] = {}
        if problems := self.ancestry(name, (), layers):
            raise InputError(*problems)
        return merge(layers.values())

    def profile(self, name: str) -> Profile:
        """It may lack `gpu`: only a profile that a host uses has to have one."""
        return Resolver(self.merged(name), self.root, self.read(name)[0].where()).profile(name)

    def amended(self, name: str, *layers: Document) -> Profile:
        """A profile from settings that are in no file."""
        if problems := [problem for layer in layers for problem in self.checked(layer)]:
            raise InputError(*problems)
        return Resolver(merge(layers), self.root, name).profile(name)


def merge(layers: Iterable[Document]) -> Merged:
    merged = Merged()
    for layer in layers:
        merged.add(layer)
    return merged
