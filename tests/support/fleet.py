"""A fleet folder, driven through the installed commands as a user would."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[2]
SKELETON = ROOT / "src/rocmfleet/skeleton"
# Every path that a host could be left different in, with its kind, mode, owner and content.
FINGERPRINT = """
find {0} -xdev \\( -type d -printf '%p d %m %U\\n' -o -printf '%p %y %m %U %G %l\\n' \\) | sort
find {0} -xdev -type f -print0 | sort -z | xargs -0 sha256sum
"""


def fingerprint(host, folders="/etc /opt"):
    return set(host.run(FINGERPRINT.format(folders)).splitlines())


def eventually(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline, "it never came to hold"
        time.sleep(0.02)
    return found


def shadow(host, tool, script):
    """Put a script in front of one of the host's tools."""
    host.run(
        f"cat > /usr/local/sbin/{tool}; chmod +x /usr/local/sbin/{tool}", f"#!/bin/sh\n{script}\n".encode()
    )


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def hosts(self):
        return json.loads(self.out)["hosts"]

    @property
    def host(self):
        (only,) = self.hosts.values()
        return only

    @property
    def states(self):
        return {name: host["state"] for name, host in self.hosts.items()}

    @property
    def checks(self):
        return {check["name"]: check["result"] for check in self.host["checks"]}

    @property
    def targets(self):
        return [change["target"] for change in self.host["changes"]]


class Fleet:
    def __init__(self, root, ssh_config=None, seconds=600):
        self.root, self.ssh_config, self.bin, self.seconds = root, ssh_config, BIN, seconds
        self.env = {key: value for key, value in os.environ.items() if key != "SSH_AUTH_SOCK"}
        root.mkdir(exist_ok=True)
        for name in ("deploy.py", "config.py"):
            shutil.copy(SKELETON / name, root)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    def enlist(self, hosts, profile="lab", **data):
        """`profile` is one name, one for each host, or None for the hosts' own names."""
        profiles = profile if isinstance(profile, list) else [profile] * len(hosts)
        listed = [
            (getattr(host, "name", host), {"profile": one} if one else {})
            for host, one in zip(hosts, profiles, strict=True)
        ]
        self.write("inventory/hosts.py", f"lab = {listed!r}\n")
        data = {"ssh_config_file": str(self.ssh_config), **data}
        self.write("group_data/all.py", "".join(f"{key} = {value!r}\n" for key, value in data.items()))

    def profile(self, text="", name="lab", gpu="gfx1031"):
        self.write(f"profiles/{name}.yaml", f"gpu: {gpu}\n" + textwrap.dedent(text))

    def start(self, *arguments, program="rocmfleet", **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [self.bin / program, *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=self.root, env=self.env, text=True, start_new_session=True, **pipes | options
        )

    def run(self, *arguments, status=0, given="", program="rocmfleet", seconds=None):
        with self.start(*arguments, program=program) as process:
            try:
                out, err = process.communicate(given, seconds or self.seconds)
            finally:
                process.kill()
        result = Result(process.returncode, out, err)
        assert "Traceback" not in result.text and "Unexpected" not in result.text, result.text
        assert status is None or result.status == status, f"exit status {result.status}\n{result.text}"
        return result

    def json(self, *arguments, **options):
        return self.run(*arguments, "--json", **options)

    def apply(self, *arguments, **options):
        return self.json("apply", "-y", *arguments, **options)

    def roll_out(self, *arguments, **options):
        return self.json("rollout", "-y", *arguments, **options)

    def pyinfra(self, *arguments, deploy="deploy.py", **options):
        return self.run("inventory", deploy, *arguments, program="pyinfra", **options)

    def ssh(self, host, command):
        done = subprocess.run(
            ["ssh", "-n", "-F", self.ssh_config, host.name, command],
            capture_output=True,
            text=True,
            check=True,
        )
        return done.stdout

    def assert_converged(self):
        assert not any(host["changes"] for host in self.json("plan").hosts.values())
