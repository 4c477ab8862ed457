"""Recipes for runtimes that are built from source."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

from rocmfleet.host import recipes
from rocmfleet.problems import InputError, Problem
from rocmfleet.profile import document, schema
from rocmfleet.profile.model import Archive, digest
from rocmfleet.profile.resolve import read_patch

SOURCES = ("git", "archive", "url", "debian_source")
BRANCHES = ("main", "master", "develop", "HEAD", "amd-staging", "amd-master", "amd-mainline")


@dataclass(frozen=True)
class Recipe:
    name: str
    data: recipes.Recipe
    """As the build host takes it, with the text of each patch in place."""
    archives: tuple[Archive, ...]

    @property
    def rocm(self) -> str:
        return self.data["rocm"]

    def build_name(self, platform: str) -> str:
        return f"{self.name}-{platform}-{digest([self.data, platform])[:16]}"


def load(path: Path, root: Path) -> Recipe:
    written = document.load(path, f"recipes/{path.name}")
    if problems := schema.check(written, "recipe"):
        raise InputError(*problems)
    components, archives = [], []
    for index, given in enumerate(written.data["components"]):
        where = written.where("components", index)
        component = {**given, "patches": [read_patch(path.parent, name) for name in given.get("patches", ())]}
        if sum(source in given for source in SOURCES) != 1:
            problems.append(Problem(where, f"A component takes one of: {', '.join(SOURCES)}."))
        if given.get("ref") in BRANCHES:
            problems.append(
                Problem(where, f"`{given['ref']}` moves, and builds are cached.", "Pin a commit or a tag.")
            )
        if "sha256" in given:
            component["sha256"] = given["sha256"].lower()
        if "archive" in given:
            archives.append(Archive(root / given["archive"], component["sha256"]))
            if not archives[-1].path.is_file():
                problems.append(
                    Problem(
                        where, f"There is no file {given['archive']}.", "Paths start at the fleet folder."
                    )
                )
        components.append(component)
    if problems:
        raise InputError(*problems)
    return Recipe(
        path.stem, cast(recipes.Recipe, {**written.data, "components": components}), tuple(archives)
    )
