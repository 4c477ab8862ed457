"""A GPU's power cap, through the hwmon files of amdgpu. They count in microwatts."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator, TypedDict

from rocmfleet.host.errors import HostError
from rocmfleet.host.probe.hardware import PCI_DEVICES
from rocmfleet.host.reading import names, peek, which
from rocmfleet.host.records import State
from rocmfleet.host.store import state as store

KEY = "power_cap"


class Cap(TypedDict):
    """A value is None where the driver would not give it."""

    device: str
    """The PCI device id of what is in that slot."""
    is_offered: bool
    now: int | None
    minimum: int | None
    maximum: int | None
    default: int | None


class Note(TypedDict):
    """What the host remembers of a card that we have capped."""

    device: str
    original: int | None
    """None if it could not be read, or was a cap of ours: then the card's default stands for it."""
    ours: list[int]
    """What we have set. After a run that was cut off, it may be either of two values."""


def is_whole(note: object) -> bool:
    if not isinstance(note, dict) or note.keys() != Note.__annotations__.keys():
        return False
    ours = note["ours"]
    is_listed = isinstance(ours, list) and bool(ours) and all(isinstance(cap, int) for cap in ours)
    return is_listed and isinstance(note["original"], (int, type(None)))


def notes_of(state: State) -> dict[str, Note]:
    """The notes, by PCI address."""
    notes: dict[str, Note] = state["notes"].get(KEY, {})
    if not isinstance(notes, dict) or not all(map(is_whole, notes.values())):
        raise store.damaged(TypeError(KEY))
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
    path, device = cap_file(address), peek(f"{PCI_DEVICES}/{address}/device")
    if not path:
        return {
            "device": device,
            "is_offered": False,
            "now": None,
            "minimum": None,
            "maximum": None,
            "default": None,
        }
    with awake(address) if microwatts(path) is None else contextlib.nullcontext():
        return {
            "device": device,
            "is_offered": True,
            "now": microwatts(path),
            "minimum": microwatts(path + "_min"),
            "maximum": microwatts(path + "_max"),
            "default": microwatts(path + "_default"),
        }


def has_udev() -> bool:
    return bool(which("udevadm"))


def is_within_limits(value: int, cap: Cap) -> bool:
    """A limit that is not known excludes nothing."""
    is_low = cap["minimum"] is not None and value < cap["minimum"]
    is_high = cap["maximum"] is not None and value > cap["maximum"]
    return not (is_low or is_high)


def write_cap(address: str, cap: int) -> None:
    try:
        with open(cap_file(address), "w") as file:
            file.write(f"{cap}\n")
    except OSError as error:
        raise HostError(
            f"The GPU at {address} did not take a cap of {cap / 1e6:g} W: {error.strerror}.",
            "Read `dmesg | grep amdgpu` on the host.",
        ) from None


def set_cap(state: State, address: str, value: int, by_rule: bool = False) -> None:
    """Cap a card, noting first what it had. One whose driver is not up is only noted.

    `by_rule` says that its present cap came from our udev rule, as on a card that was added or moved.
    """
    notes, cap = notes_of(state), read_cap(address)
    if address in notes and notes[address]["device"] == cap["device"]:
        notes[address]["ours"].append(value)
    else:
        notes[address] = {
            "device": cap["device"],
            "original": None if by_rule else cap["now"],
            "ours": [value],
        }
    state["notes"][KEY] = notes
    store.save(state)
    if cap["is_offered"] and cap["now"] != value:
        write_cap(address, value)
    notes[address]["ours"] = [value]


def restored_value(note: Note, cap: Cap) -> int | None:
    """What a card gets back; None if it is another card, or if its cap is not the one that we set."""
    if cap["device"] != note["device"] or cap["now"] not in note["ours"]:
        return None
    if note["original"] and is_within_limits(note["original"], cap):
        return note["original"]
    return cap["default"]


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
