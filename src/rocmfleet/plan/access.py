"""The mechanism that lets people open the GPU: groups for local users, an ACL for directory users."""

from dataclasses import dataclass

from rocmfleet.host import paths
from rocmfleet.plan import render
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.results import Change, step


@dataclass(frozen=True)
class Access:
    joining: list[tuple[str, str]]
    gids: list[int]


def memberships(draft: Draft) -> list[tuple[str, str]]:
    """Each user and group that we have brought together."""
    entries = (entry.split(":") for entry in draft.snapshot.state["joined"])
    return list(dict.fromkeys((name, group) for name, group, *_ in entries))


def survey(draft: Draft, desired: Desired) -> Access:
    joining, gids, state = [], set(), draft.snapshot.state
    for name in desired.users:
        answer = draft.ask("user " + name)
        if answer == "":
            draft.refuse_step(
                f"The host has no user {name}.", "Create the account, or take it out of `users`."
            )
        if not answer:
            continue
        kind, _, gid, *groups = answer.split()
        lacking = [group[1:] for group in groups if group.startswith("!")]
        if kind == "local":
            # gpasswd writes two files, so one that was cut off is run again.
            lacking += [
                one
                for one in groups
                if f"group {one}" in state["unfinished"] and (name, one) in memberships(draft)
            ]
            joining += [(name, group) for group in lacking]
        elif "render" not in groups:
            gids.add(int(gid))
    return Access(joining, sorted(gids))


def tools(draft: Draft, access: Access) -> list[str]:
    needed = not draft.snapshot.has("setfacl") or "acl" in draft.snapshot.state["packages"]
    return ["acl"] if access.gids and needed else []


def plan(draft: Draft, desired: Desired, access: Access) -> None:
    state = draft.snapshot.state
    leaving = [(name, group) for name, group in memberships(draft) if name not in desired.users]
    for pairs, member in ((access.joining, True), (leaving, False)):
        for name, group in pairs if pairs and draft.can_write("/etc/group") else ():
            change = step("access.membership", name=name, group=group, member=member)
            draft.changes.append(
                Change(
                    f"group {group}",
                    "join" if member else "leave",
                    f"{'+' if member else '-'}{name}\n",
                    change,
                )
            )
    draft.own(paths.UDEV, render.udev(access.gids))
    if access.gids != state["granted"]:
        diff = "".join(
            f"{'+' if gid in access.gids else '-'}everyone in group {gid}\n"
            for gid in sorted({*access.gids} ^ {*state["granted"]})
        )
        draft.changes.append(Change("GPU devices", "update", diff, step("access.grant", gids=access.gids)))
