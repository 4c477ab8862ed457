"""What the planner may ask about the archives and the checkout on the control machine."""

from abc import ABC, abstractmethod
from dataclasses import dataclass


@dataclass(frozen=True)
class Listing:
    """What a runtime's archive holds."""

    folders: list[str]
    """Those of lib and lib64 that have a shared library."""
    is_sdk: bool
    space: int
    """The bytes that a host needs to receive and unpack it."""


@dataclass(frozen=True)
class Build:
    sha256: str
    """Empty if the recipe has not been built for that platform."""
    rocm: str


class Artifacts(ABC):
    @abstractmethod
    def listing(self, sha256: str) -> Listing: ...

    @abstractmethod
    def build(self, recipe: str, platform: str) -> Build: ...

    @abstractmethod
    def has_commit(self, commit: str) -> bool: ...
