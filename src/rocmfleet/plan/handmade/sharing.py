"""Which of the profiles that `discover` worked out can be shared."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

ProfileData = Mapping[str, Any]


def settings_of(profile: ProfileData) -> dict[str, Any]:
    """What a profile sets, apart from which host it fits and where the settings came from."""
    return {key: value for key, value in profile.items() if key not in ("gpu", "rocm", "adopt")}


def common(profiles: Sequence[ProfileData]) -> dict[str, Any]:
    """One profile for hosts that the inventory puts under one name, which changes what none of them does."""
    first = profiles[0]
    listed = (profile["gpu"] for profile in profiles)
    gpus = list(
        dict.fromkeys(gpu for named in listed for gpu in ([named] if isinstance(named, str) else named))
    )
    merged: dict[str, Any] = {"gpu": gpus[0] if len(gpus) == 1 else gpus}
    if "rocm" in first and all(profile.get("rocm") == first["rocm"] for profile in profiles):
        merged["rocm"] = first["rocm"]
    if all(settings_of(profile) == settings_of(first) for profile in profiles):
        merged |= settings_of(first)
        if adopt := sorted({path for profile in profiles for path in profile.get("adopt", ())}):
            merged["adopt"] = adopt
    return merged


def share(
    profiles: Mapping[str, ProfileData], taken: set[str]
) -> dict[str, tuple[dict[str, Any], list[str]]]:
    """Like profiles get one parent, under a name that is free. Which files they adopt may differ."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name, profile in profiles.items():
        groups[json.dumps({**profile, "adopt": None}, sort_keys=True)].append(name)
    shared, used = {}, Counter[str]()
    for names in sorted(groups.values(), key=len, reverse=True):
        parent = {key: value for key, value in profiles[names[0]].items() if key != "adopt"}
        stem = parent["gpu"] if isinstance(parent["gpu"], str) else parent["gpu"][0]
        while (name := stem + (f"-{used[stem] + 1}" if used[stem] else "")) in taken or name in shared:
            used[stem] += 1
        shared[name] = parent, names
    return shared
