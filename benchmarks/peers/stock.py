"""The job for pyinfra's own operations."""

import os
from io import StringIO

from pyinfra import host
from pyinfra.facts.server import Command
from pyinfra.operations import files, server

variable = f"PEER={os.environ['STAGE']}"
in_place = {"mode": "644", "create_remote_dir": False}

topology = host.get_fact(Command, "cat /sys/class/kfd/kfd/topology/nodes/*/properties")
assert "gfx_target_version 100301" in topology
option = files.put(StringIO("options amdgpu noretry=0\n"), "/etc/modprobe.d/peer.conf", **in_place)
server.shell("update-initramfs -u -k all", _if=option.did_change)
files.put(os.environ["RUNTIME"], "/opt/peer/lib/libhsa-runtime64.so.1", mode="644")
files.link("/opt/peer-active", target="/opt/peer", create_remote_dir=False)
files.put(StringIO(f"export {variable}\n"), "/etc/profile.d/peer.sh", **in_place)
files.line("/etc/environment", "^PEER=.*", replace=variable)
server.user("admin", groups=["render", "video"], append=True, ensure_home=False)
host.get_fact(Command, "cat /sys/module/amdgpu/parameters/noretry")
