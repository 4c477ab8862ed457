"""Steps that let people open the GPU."""

from __future__ import annotations

import grp
import os

from rocmfleet.host import files
from rocmfleet.host import state as store
from rocmfleet.host.commands import attempt, run
from rocmfleet.host.probe import names, read_bytes
from rocmfleet.host.wire import HostError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rocmfleet.host.state import State


def devices() -> list[str]:
    render_nodes = ["/dev/dri/" + name for name in names("/dev/dri") if name.startswith("renderD")]
    return [path for path in ("/dev/kfd", *render_nodes) if os.path.exists(path)]


def membership(state: State, name: str, group: str, member: bool) -> None:
    # gpasswd overwrites the administrator's last backups; `remove` promises /etc as it was found.
    backups = {path: read_bytes(path) for path in ("/etc/group-", "/etc/gshadow-")}
    if member:
        store.record(state, "joined", f"{name}:{group}")
        run("gpasswd", "--add", name, group)
    else:
        # It also fails for someone who has left the group or the host since, which is as good.
        refusal = attempt("gpasswd", "--delete", name, group).errors
        if name in grp.getgrnam(group).gr_mem:
            raise HostError(f"{name} could not be taken out of {group}: {refusal.strip()}")
        store.forget(state, "joined", f"{name}:{group}")
    for path, data in backups.items():
        if data is None:
            files.discard(path)
        else:
            files.write(path, data, keep_attributes=True)


def grant(state: State, gids: list[int]) -> None:
    """Do now what the udev rule does at each boot."""
    for device in devices():
        for gid in set(state["granted"]) - set(gids):
            run("setfacl", "-x", f"g:{gid}", device)
        for gid in gids:
            run("setfacl", "-m", f"g:{gid}:rw", device)
    state["granted"] = gids
