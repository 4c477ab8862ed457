"""Whether a boot has all that the last good one had."""

from __future__ import annotations

import os
import time

from rocmfleet.host.mechanisms import modprobe
from rocmfleet.host.probe import hardware
from rocmfleet.host.reading import names, peek
from rocmfleet.host.records import Trial

INTERFACES, ROUTES = "/sys/class/net", "/proc/net/route"
ANY_ADDRESS = "00000000"


def has_driver() -> bool:
    return os.path.isdir("/sys/module/amdgpu")


def live_value(parameter: str) -> str:
    module, _, name = parameter.partition(".")
    return peek(f"/sys/module/{module}/parameters/{name}")


def gpu_count() -> int:
    return sum("simd_count 0\n" not in text + "\n" for text in hardware.kfd_nodes().values())


def is_listening(port: int) -> bool:
    sockets = (row.split() for row in (peek("/proc/net/tcp") + "\n" + peek("/proc/net/tcp6")).splitlines())
    return any(fields[1].endswith(f":{port:04X}") and fields[3] == "0A" for fields in sockets if fields)


def leaves_the_host(interface: str) -> bool:
    """Whether an interface is a network card with a link, or a bridge, bond or VLAN over one."""
    folder = f"{INTERFACES}/{interface}"
    if os.path.exists(folder + "/device"):
        return peek(folder + "/operstate") != "down"
    return any(leaves_the_host(name[len("lower_") :]) for name in names(folder) if name.startswith("lower_"))


def has_route() -> bool:
    """Whether any route leads to other machines. Those of docker0 and virbr0 do not."""
    routes = [row.split() for row in peek(ROUTES).splitlines()[1:]]
    return any(route[1] == ANY_ADDRESS or leaves_the_host(route[0]) for route in routes)


def failure(trial: Trial) -> str:
    """What this boot lacks; empty if nothing."""
    if trial["loaded"] and not has_driver():
        return "the amdgpu module did not load"
    if gpu_count() < trial["gpus"]:
        return f"{gpu_count()} of {trial['gpus']} GPUs came up"
    for name, value in trial["expected"].items():
        if live_value(name) and not modprobe.is_same_value(value, live_value(name)):
            return f"{name} is {live_value(name)}, not {value}"
    if trial["port"] and not is_listening(trial["port"]):
        return f"sshd was not listening on port {trial['port']}"
    if trial["route"] and not has_route():
        return "the network did not come up"
    return ""


def await_health(trial: Trial) -> str:
    """Wait for the boot to be healthy. Answer with what it still lacks when the time is up."""
    deadline = time.monotonic() + trial["seconds"]
    while failure(trial) and time.monotonic() < deadline:
        time.sleep(1)
    return failure(trial)
