"""The mechanism that lets people open the GPU: groups for local users, an ACL for directory users."""

from dataclasses import dataclass

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import access as on_host
from rocmfleet.host.probe import sessions
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.managed_files import managed
from rocmfleet.plan.model.calls import step
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.results import Action, Change
from rocmfleet.plan.model.snapshot import Snapshot

DEVICES = ('KERNEL=="kfd"', 'SUBSYSTEM=="drm", KERNEL=="renderD*"')


@dataclass(frozen=True)
class People:
    """What the profile's users lack."""

    joining: list[tuple[str, str]]
    """Each local user, with a group that they have to join."""
    gids: list[int]
    """The primary groups of the directory users, which need an ACL."""


def udev_rules(gids: list[int]) -> str | None:
    """An ACL beside the render group. Group entries outlive the seat changes that clear user ones."""
    if not gids:
        return None
    entries = ",".join(f"g:{gid}:rw" for gid in gids)
    return managed(
        [f'ACTION!="remove", {device}, RUN+="/usr/bin/setfacl -m {entries} $devnode"' for device in DEVICES]
    )


def memberships(snapshot: Snapshot) -> list[tuple[str, str]]:
    """Each user and group that we have brought together."""
    return list(dict.fromkeys((entry["user"], entry["group"]) for entry in snapshot.state["joined"]))


def survey(draft: Draft, desired: Desired) -> People:
    snapshot, joining, gids = draft.snapshot, [], set()
    for name in desired.users:
        account = draft.ask(sessions.account, name)
        if account is None:
            continue
        if not account["exists"]:
            draft.refuse_step(
                f"The host has no user {name}.", "Create the account, or take it out of `users`."
            )
        elif account["is_local"]:
            for group, is_member in account["gpu_groups"].items():
                # gpasswd writes two files, so one that was cut off is run again.
                was_cut_off = f"group {group}" in snapshot.state["unfinished"]
                if not is_member or (was_cut_off and (name, group) in memberships(snapshot)):
                    joining.append((name, group))
        elif not account["gpu_groups"].get("render"):
            gids.add(account["gid"])
    return People(joining, sorted(gids))


def needed_packages(snapshot: Snapshot, people: People) -> list[str]:
    is_ours_to_provide = not snapshot.facts["has_setfacl"] or "acl" in snapshot.state["packages"]
    return ["acl"] if people.gids and is_ours_to_provide else []


def plan(draft: Draft, desired: Desired, people: People) -> None:
    """Plan the memberships, the udev rule that sets the ACL at each boot, and the ACL for this boot."""
    leaving = [(name, group) for name, group in memberships(draft.snapshot) if name not in desired.users]
    if (people.joining or leaving) and draft.can_write("/etc/group"):
        for name, group in people.joining:
            join = step(on_host.membership, name, group, member=True)
            draft.add(Change(f"group {group}", Action.JOIN, f"+{name}\n", join))
        for name, group in leaving:
            leave = step(on_host.membership, name, group, member=False)
            draft.add(Change(f"group {group}", Action.LEAVE, f"-{name}\n", leave))
    draft.own(paths.UDEV, udev_rules(people.gids))
    granted = draft.snapshot.state["granted"]
    if people.gids != granted:
        differing = sorted(set(people.gids).symmetric_difference(granted))
        diff = "".join(f"{'+' if gid in people.gids else '-'}everyone in group {gid}\n" for gid in differing)
        draft.add(Change("GPU devices", Action.UPDATE, diff, step(on_host.grant, people.gids)))
