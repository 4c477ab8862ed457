"""An Ansible inventory as the fleet's inventory. `ansible-inventory` reads it; this translates."""

import atexit
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from pyinfra.api.inventory import Inventory
from pyinfra_cli.inventory import _get_group_data

from rocmfleet.problems import InputError, Problem

# Of each pair, the later name wins.
CONNECTION = {
    "ssh_hostname": ("ansible_ssh_host", "ansible_host"),
    "ssh_port": ("ansible_ssh_port", "ansible_port"),
    "ssh_user": ("ansible_user", "ansible_ssh_user"),
    "ssh_key": ("ansible_private_key_file", "ansible_ssh_private_key_file"),
    "ssh_password": ("ansible_password", "ansible_ssh_pass"),
    "_sudo_password": ("ansible_become_pass", "ansible_become_password"),
    "host_python": ("ansible_python_interpreter",),
}
SSH_FLAGS = {"-J": "ProxyJump ", "-i": "IdentityFile ", "-p": "Port ", "-l": "User ", "-o": ""}


def parse_problem(path: Path, complaint: str) -> Problem:
    """Ansible's reason, cut off where it would quote the inventory: the line at fault may hold a password."""
    reasons = re.findall(
        r"Failed to parse .*? with '?(\w+)'? plugin: (?:Failed to parse inventory: )?(.*)", complaint
    )
    plugin = "yaml" if path.suffix in (".yaml", ".yml") else "ini"
    reason = next((text for name, text in reversed(reasons) if name == plugin), "")
    said, _, quoted = reason.partition(" got: ")
    lines = path.read_text(errors="replace").splitlines()
    # For an INI file Ansible gives no line number, but the piece that it quotes leads to one.
    numbers = [number for number, line in enumerate(lines, 1) if quoted and quoted.strip() in line]
    numbers = numbers or re.findall(rf"{re.escape(path.name)}:([0-9]+)", complaint)
    said = re.split(r"""['"\[]""", said)[0].strip(" ,:.")
    return Problem(
        f"{path}:{numbers[0]}" if numbers else str(path),
        f"ansible-inventory cannot read it{': ' + said if said else ''}.",
        "Quote a value that has spaces. `ansible-inventory --list` says more, and may show a password.",
    )


def listing(path: Path) -> dict[str, Any]:
    program = shutil.which("ansible-inventory", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if not program:
        raise InputError(
            Problem(
                str(path),
                "An Ansible inventory needs ansible-core.",
                "Install rocmfleet with its `ansible` extra.",
            )
        )
    env = {**os.environ, "ANSIBLE_INVENTORY_UNPARSED_FAILED": "1", "LC_ALL": "C.UTF-8"}
    # Files, not pipes: Ansible refuses the non-blocking pipes that gevent may give it.
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        done = subprocess.run(
            [program, "--list", "-i", str(path)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            env=env,
            check=False,
        )
        output.seek(0)
        errors.seek(0)
        if done.returncode:
            raise InputError(parse_problem(path, errors.read()))
        listed: dict[str, Any] = json.load(
            output, object_hook=lambda node: node.get("__ansible_unsafe", node)
        )
    return listed


def ssh_config(name: str, arguments: str, folder: Path) -> str:
    """pyinfra takes options such as ProxyCommand from an ssh_config only."""
    words, lines, base = iter(shlex.split(arguments)), [], Path("~/.ssh/config").expanduser()
    for word in words:
        flag, value = word[:2], word[2:] or next(words, "")
        if flag == "-F":
            base = Path(value).expanduser().resolve()
        elif flag in SSH_FLAGS:
            lines.append(SSH_FLAGS[flag] + value)
        else:
            raise InputError(
                Problem(
                    f"host {name}",
                    f"The ssh option {word} has no translation.",
                    "Move it to your ssh_config.",
                )
            )
    path = folder / f"{len(os.listdir(folder))}"
    path.write_text("\n".join([f"Host {name}", *lines, "Host *", f"Include {base}", ""]))
    return str(path)


def host_data(name: str, variables: dict[str, Any], folder: Path) -> dict[str, Any]:
    data = {key: value for key, value in variables.items() if not key.startswith("ansible_")}
    for ours, theirs in CONNECTION.items():
        for key in filter(variables.get, theirs):
            value = variables[key]
            if isinstance(value, dict) or "{{" in str(value):
                raise InputError(
                    Problem(
                        f"host {name}",
                        f"{key} is a template or a vault value.",
                        "Give it as plain text, or leave it out.",
                    )
                )
            if ours == "ssh_port" and not str(value).isdecimal():
                raise InputError(Problem(f"host {name}", f"{key} is not a number.", "Correct it."))
            data[ours] = int(value) if ours == "ssh_port" else str(value)
    if not data.get("host_python", "/").startswith("/"):
        del data["host_python"]  # One of Ansible's `auto` modes.
    if arguments := " ".join(
        variables.get(f"ansible_ssh_{kind}_args", "") for kind in ("common", "extra")
    ).strip():
        data["ssh_config_file"] = ssh_config(data.get("ssh_hostname", name), arguments, folder)
    return data


def members(listed: dict[str, Any], group: str) -> list[str]:
    own = listed.get(group, {})
    return list(
        dict.fromkeys(
            [
                *own.get("hosts", ()),
                *(host for child in own.get("children", ()) for host in members(listed, child)),
            ]
        )
    )


def inventory(path: Path, root: Path, override_data: dict[str, Any] | None) -> Inventory:
    listed, folder = listing(path), Path(tempfile.mkdtemp(prefix="rocmfleet-"))
    atexit.register(shutil.rmtree, folder)
    variables = listed.pop("_meta")["hostvars"]
    names, hosts = {}, []
    for name in members(listed, "all"):
        own = variables.get(name, {})
        local = own.get("ansible_connection") == "local"
        names[name] = "@local" if local else name
        hosts.append((names[name], host_data(name, own, folder)))
    data = _get_group_data(str(root / "group_data"))
    groups = {
        group: ([names[name] for name in members(listed, group)], data.get(group, {}))
        for group in listed
        if group not in ("all", "override_data", "names_data")
    }
    return Inventory((hosts, data.get("all", {})), override_data=override_data, **groups)
