"""Writing the profiles that `discover` worked out. No file of the user's is overwritten."""

from collections.abc import Mapping
from typing import Any

import yaml

from rocmfleet.fleet.folder import Folder
from rocmfleet.fleet.session import Session
from rocmfleet.plan import discovery
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.snapshot import Snapshot


def read(session: Session, folder: Folder) -> tuple[dict[str, Any], Draft]:
    profile, draft = discovery.read(session.look(), folder.fixes)
    if draft.questions:
        session.facts |= session.ask(draft.questions)
        return discovery.read(Snapshot(session.facts), folder.fixes)
    return profile, draft


def create(folder: Folder, name: str, profile: Mapping[str, Any], comment: str = "") -> str:
    path = folder.root / "profiles" / f"{name}.yaml"
    path.parent.mkdir(exist_ok=True)
    with path.open("x") as file:
        file.write(comment + yaml.safe_dump(dict(profile), sort_keys=False, allow_unicode=True))
    return f"profiles/{path.name}"


def write(folder: Folder, found: Mapping[str, Mapping[str, Any]], names: Mapping[str, str]) -> dict[str, str]:
    """`names` has the profile name that the inventory gives each host. Answer with each one's file."""
    lacking = {
        host: profile
        for host, profile in found.items()
        if folder.library.stem(names[host]) not in folder.library.paths
    }
    by_name: dict[str, list[str]] = {}
    for host in lacking:
        by_name.setdefault(names[host], []).append(host)
    # Hosts that the inventory puts under one name get what the first of them has.
    leaders = {hosts[0]: lacking[hosts[0]] for hosts in by_name.values()}
    written = {}
    for shared, (profile, hosts) in discovery.share(
        leaders, {*folder.library.paths, *names.values()}
    ).items():
        create(folder, shared, profile, "# Written by `rocmfleet discover` from what the hosts had.\n")
        for leader in hosts:
            alike = by_name[names[leader]]
            adopt = sorted({path for host in alike for path in lacking[host].get("adopt", ())})
            path = create(folder, names[leader], {"extends": shared} | ({"adopt": adopt} if adopt else {}))
            for host in alike:
                differs = {**lacking[host], "adopt": ()} != {**lacking[leader], "adopt": ()}
                written[host] = (
                    f"Wrote {path}, which extends {shared}."
                    + differs
                    * f" It shares that file with {leader}, whose settings differ: read the plan with care."
                )
    return written
