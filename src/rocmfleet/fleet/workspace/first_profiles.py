"""Writing the profiles that `discover` worked out. No file of the user's is overwritten."""

from collections.abc import Mapping
from typing import Any

import yaml

from rocmfleet.fleet.session import Session
from rocmfleet.fleet.workspace.folder import Folder
from rocmfleet.host.errors import RefusedError
from rocmfleet.plan.handmade import discovery, sharing
from rocmfleet.plan.handmade.discovery import Discovery
from rocmfleet.problems import InputError
from rocmfleet.profile import document
from rocmfleet.report.saving import replace_file


def as_yaml(profile: Mapping[str, Any]) -> str:
    """In ASCII, since a typographic quote that is not escaped would be taken for a typing mistake."""
    return yaml.safe_dump(dict(profile), sort_keys=False)


def read(session: Session, folder: Folder) -> Discovery:
    """One host's profile, which has passed what `check` would do with it."""
    discovered = session.settle(
        lambda snapshot: discovery.read(snapshot, folder.library, folder.fixes), session.look()
    )
    name = "the profile that the host was last given"
    try:
        folder.admit(folder.library.amended(name, document.parse(name, as_yaml(discovered.profile))), name)
    except InputError as error:
        raise RefusedError(
            f"No profile was written, because this one would not be accepted:\n{error}",
            "Take its profile from the fleet folder that set it up, or write one.",
        ) from None
    return discovered


def create(folder: Folder, name: str, profile: Mapping[str, Any], comment: str = "") -> str:
    path = folder.root / "profiles" / f"{name}.yaml"
    path.parent.mkdir(exist_ok=True)
    if path.exists():
        raise FileExistsError(0, "It has appeared since this run began", str(path))
    replace_file(path, comment + as_yaml(profile))
    return f"profiles/{path.name}"


def write(
    folder: Folder, discovered: Mapping[str, Mapping[str, Any]], names: Mapping[str, str]
) -> dict[str, str]:
    """`names` has the profile name that the inventory gives each host. Answer with what to tell of each."""
    hosts_of: dict[str, list[str]] = {}
    for host in discovered:
        if folder.library.stem(names[host]) not in folder.library.paths:
            hosts_of.setdefault(folder.library.stem(names[host]), []).append(host)
    profiles = {
        name: sharing.common([discovered[host] for host in hosts]) for name, hosts in hosts_of.items()
    }
    taken = {*folder.library.paths, *map(folder.library.stem, names.values())}
    told = {}
    for parent, (settings, children) in sharing.share(profiles, taken).items():
        create(folder, parent, settings, "# Written by `rocmfleet discover` from what the hosts had.\n")
        for name in children:
            adopt = {"adopt": profiles[name]["adopt"]} if "adopt" in profiles[name] else {}
            path = create(folder, name, {"extends": parent} | adopt)
            for host in hosts_of[name]:
                told[host] = f"Wrote {path}, which extends {parent}."
                if sharing.settings_of(discovered[host]) != sharing.settings_of(profiles[name]):
                    told[host] += (
                        " Its hosts have different settings, so it takes none of them over."
                        " Give each a profile name of its own for that."
                    )
    return told
