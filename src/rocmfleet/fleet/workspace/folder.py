"""A fleet folder: its profiles, fixes and recipes, checked before any host is contacted."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from rocmfleet.fixes import fix
from rocmfleet.fleet.workspace import artifacts
from rocmfleet.plan.policy.derivation import disagreements, own_settings
from rocmfleet.problems import InputError, Problem, suggest
from rocmfleet.profile import document, recipe
from rocmfleet.profile.library import Library
from rocmfleet.profile.model import Profile
from rocmfleet.profile.recipe import Recipe


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.fixes = fix.catalogue(root)
        self.library = Library(root, self.fixes)
        self.recipe_paths = document.index(fix.RECIPES) | document.index(root / "recipes")
        self.recipes: dict[str, Recipe] = {}
        self.store = artifacts.Store(root, self.recipes)
        self._profiles: dict[str, Profile] = {}

    def recipe(self, name: str, where: str) -> Recipe:
        if name not in self.recipe_paths:
            raise InputError(
                Problem(where, f"There is no recipe `{name}`.", suggest(name, self.recipe_paths))
            )
        if name not in self.recipes:
            self.recipes[name] = recipe.load(self.recipe_paths[name], self.root)
            self.store.offer(*self.recipes[name].archives)
        return self.recipes[name]

    def admit(self, profile: Profile, where: str) -> Profile:
        """Check what a profile points at."""
        given = [
            (self.fixes[name], setting) for name in profile.fixes for setting in self.fixes[name].settings
        ]
        own = own_settings(profile)
        problems = [
            Problem(where, message, "Keep one, or give the value in the profile.")
            for message in disagreements(given, own)
        ]
        for setting in (*own, *(setting for _, setting in given)):
            if setting.kind == "runtime":
                self.recipe(setting.value, where)
        archives = list(filter(None, (profile.archive, profile.driver.archive if profile.driver else None)))
        small = (archive for archive in archives if archive.path.stat().st_size <= artifacts.HASHED_UP_FRONT)
        if problems := problems + [problem for archive in small if (problem := artifacts.mismatch(archive))]:
            raise InputError(*problems)
        self.store.offer(*archives)
        return profile

    def profile(self, name: str) -> Profile:
        if name not in self._profiles:
            self._profiles[name] = self.admit(self.library.profile(name), self.library.read(name)[0].where())
        return self._profiles[name]

    def assigned(self, host: str, name: str) -> Profile:
        name = self.library.stem(name)
        if name not in self.library.paths:
            near = suggest(name, self.library.paths) if name != host else ""
            hint = near or "Write it, set `profile` in the inventory, or run `rocmfleet discover`."
            raise InputError(Problem(f"host {host}", f"There is no profiles/{name}.yaml.", hint))
        profile = self.profile(name)
        if not profile.gpu:
            where = self.library.read(name)[0].where()
            raise InputError(
                Problem(where, "No `gpu` is given or inherited.", "Add one, such as `gpu: gfx1031`.")
            )
        return profile

    def assign(self, wanted: Mapping[str, str], also: Iterable[str] = ()) -> dict[str, Profile]:
        """Each host's profile, or every problem with any of them, or with the profiles in `also`."""
        profiles, problems = {}, list[Problem]()
        for name in also:
            try:
                self.profile(name)
            except InputError as error:
                problems += error.problems
        for host, name in wanted.items():
            try:
                profiles[host] = self.assigned(host, name)
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(*problems)
        return profiles


@cache
def folder_at(root: Path) -> Folder:
    return Folder(root)
