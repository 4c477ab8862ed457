"""Steps that let people open the GPU."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd

from rocmfleet.host.errors import HostError
from rocmfleet.host.probe.hardware import device_nodes
from rocmfleet.host.reading import read_bytes
from rocmfleet.host.records import Membership, State
from rocmfleet.host.store import state as store
from rocmfleet.host.system import files
from rocmfleet.host.system.commands import attempt, run


def find_group(name: str, gid: int | None) -> grp.struct_group | None:
    """A group by its name, or by its id if it has been renamed; None if it has been deleted."""
    with contextlib.suppress(KeyError):
        return grp.getgrnam(name)
    with contextlib.suppress(KeyError):
        return None if gid is None else grp.getgrgid(gid)
    return None


def find_member(name: str, uid: int | None, group: grp.struct_group) -> str:
    """What the account that we added to a group is called now; empty if it is no longer in there.

    A new account may have taken over the name or the id. A renamed one keeps its home and its own group.
    """
    for member in group.gr_mem:
        with contextlib.suppress(KeyError):
            account = pwd.getpwnam(member)
            former_names = (os.path.basename(account.pw_dir), *own_group_name(account))
            if (member == name and uid is None) or (
                account.pw_uid == uid and name in (member, *former_names)
            ):
                return member
    return ""


def own_group_name(account: pwd.struct_passwd) -> list[str]:
    group = find_group("", account.pw_gid)
    return [group.gr_name] if group else []


def leave(state: State, name: str, group: str) -> None:
    """Take a user out of a group that we put them in. It is as good if either has gone since."""
    for entry in [entry for entry in state["joined"] if (entry["user"], entry["group"]) == (name, group)]:
        present = find_group(group, entry["gid"])
        if present:
            member = find_member(name, entry["uid"], present)
            # gpasswd writes two files, so one that was cut off may have left the name in /etc/gshadow alone.
            if member or name not in present.gr_mem:
                refusal = attempt("gpasswd", "--delete", member or name, present.gr_name).errors
                if member in grp.getgrnam(present.gr_name).gr_mem:
                    raise HostError(
                        f"{member} could not be taken out of {present.gr_name}: {refusal.strip()}"
                    )
        store.forget(state["joined"], entry)


def membership(state: State, name: str, group: str, member: bool) -> None:
    """Put a user in a group, or take them out again."""
    # gpasswd overwrites the administrator's last backups; `remove` promises /etc as it was found.
    backups = {path: read_bytes(path) for path in ("/etc/group-", "/etc/gshadow-")}
    if member:
        uid, gid = pwd.getpwnam(name).pw_uid, grp.getgrnam(group).gr_gid
        store.record(state, state["joined"], Membership(user=name, group=group, uid=uid, gid=gid))
        run("gpasswd", "--add", name, group)
    else:
        leave(state, name, group)
    for path, data in backups.items():
        if data is None:
            files.discard(path)
        else:
            files.write(path, data, 0o600, keep_attributes=True)


def grant(state: State, gids: list[int]) -> None:
    """Do now what the udev rule does at each boot."""
    for device in device_nodes():
        for gid in set(state["granted"]) - set(gids):
            run("setfacl", "-x", f"g:{gid}", device)
        for gid in gids:
            run("setfacl", "-m", f"g:{gid}:rw", device)
    state["granted"] = gids
