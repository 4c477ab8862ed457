"""A GPU's power cap, through the hwmon files of amdgpu. They count in microwatts."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator, TypedDict

from rocmfleet.host.errors import HostError
from rocmfleet.host.probe.hardware import PCI_DEVICES
from rocmfleet.host.reading import names, peek
from rocmfleet.host.records import State
from rocmfleet.host.store import state as store

KEY = "power_cap"


class Cap(TypedDict):
    """A value is None where the driver would not give it."""

    is_offered: bool
    now: int | None
    minimum: int | None
    maximum: int | None
    default: int | None


class Note(TypedDict):
    """What the host remembers of a card that we have capped."""

    original: int | None
    """None if it could not be read, or was a cap of ours: then the card's default stands for it."""
    ours: list[int]
    """What we have set. After a run that was cut off, it may be either of two values."""


def notes_of(state: State) -> dict[str, Note]:
    """The notes, by PCI address."""
    notes: dict[str, Note] = state["notes"].get(KEY, {})
    return notes


def cap_file(address: str) -> str:
    """The path of a card's cap; empty if it offers none, as an integrated GPU does not."""
    folder = f"{PCI_DEVICES}/{address}/hwmon"
    return next(filter(os.path.exists, (f"{folder}/{name}/power1_cap" for name in names(folder))), "")


def microwatts(path: str) -> int | None:
    text = peek(path)
    return int(text) if text.isdecimal() else None


@contextlib.contextmanager
def awake(address: str) -> Iterator[None]:
    """Wake a card that is asleep, as newer kernels refuse to read its cap then. Opening it does that."""
    with contextlib.ExitStack() as opened:
        for name in names(f"{PCI_DEVICES}/{address}/drm"):
            if name.startswith("renderD"):
                with contextlib.suppress(OSError):
                    opened.enter_context(open("/dev/dri/" + name, "rb"))
        yield


def read_cap(address: str) -> Cap:
    path = cap_file(address)
    if not path:
        return {"is_offered": False, "now": None, "minimum": None, "maximum": None, "default": None}
    with awake(address) if microwatts(path) is None else contextlib.nullcontext():
        return {
            "is_offered": True,
            "now": microwatts(path),
            "minimum": microwatts(path + "_min"),
            "maximum": microwatts(path + "_max"),
            "default": microwatts(path + "_default"),
        }


def write_cap(address: str, cap: int) -> None:
    try:
        with open(cap_file(address), "w") as file:
            file.write(f"{cap}\n")
    except OSError as error:
        raise HostError(
            f"The GPU at {address} did not take a cap of {cap / 1e6:g} W: {error.strerror}.",
            "Read `dmesg | grep amdgpu` on the host.",
        ) from None


def set_cap(state: State, address: str, cap: int) -> None:
    """Cap a card, noting first what it had. One whose driver is not up is only noted."""
    notes, now = notes_of(state), read_cap(address)["now"]
    if address not in notes:
        # A card that has moved to another slot gets our cap from the udev rule before we see it there.
        is_ours = any(now in note["ours"] for note in notes.values())
        notes[address] = {"original": None if is_ours and now == cap else now, "ours": []}
    notes[address]["ours"] = [*notes[address]["ours"], cap]
    state["notes"][KEY] = notes
    store.save(state)
    if cap_file(address) and now != cap:
        write_cap(address, cap)
    notes[address]["ours"] = [cap]


def restored_value(note: Note, cap: Cap) -> int | None:
    """What a card gets back; None if it is left alone, because its cap is no longer the one that we set."""
    if cap["now"] not in note["ours"]:
        return None
    return note["original"] or cap["default"]


def restore(state: State, address: str) -> None:
    """Give a card the cap that it had, and forget it."""
    notes = notes_of(state)
    if address in notes:
        value = restored_value(notes[address], read_cap(address))
        if value:
            write_cap(address, value)
        del notes[address]
    if not notes:
        state["notes"].pop(KEY, None)
