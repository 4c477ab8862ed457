"""Holding packages at their versions. A hold that somebody else has placed is never ours to lift."""

from __future__ import annotations

from rocmfleet.host.platforms.registry import PACKAGE_MANAGERS
from rocmfleet.host.records import State
from rocmfleet.host.store import state as store
from rocmfleet.host.system import package_locks

KEY = "hold"


def ours(state: State) -> list[str]:
    """The names of the packages that we have put on hold."""
    names = state["notes"].get(KEY, [])
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise store.damaged(TypeError(KEY))
    return names


def obstacle(manager: str) -> str:
    return PACKAGE_MANAGERS[manager].hold_obstacle()


def change(state: State, manager: str, holding: list[str], releasing: list[str]) -> None:
    tool = PACKAGE_MANAGERS[manager]
    package_locks.wait()
    state["notes"][KEY] = sorted({*ours(state), *holding})
    store.save(state)
    if holding:
        tool.hold(holding)
    if releasing:
        tool.release(releasing)
    state["notes"][KEY] = [name for name in ours(state) if name not in releasing]
    if not state["notes"][KEY]:
        del state["notes"][KEY]
