"""One job, as each tool's command line: a GPU check, an option, a runtime, a variable and a user."""

import importlib.util
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.support import archives
from tests.support.fleet import BIN, Fleet

PEERS = Path(__file__).parent / "peers"
OURS = ("rocmfleet plan", "rocmfleet apply", "rocmfleet status", "pyinfra deploy.py")
STOCK, SSH = "stock pyinfra", "bare ssh"
RUNTIME_BYTES = 3 << 20


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float


def timed(
    command: Sequence[object], folder: Path, env: dict[str, str], statuses: Sequence[int] = (0, 3)
) -> Run:
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        if process.returncode not in statuses:
            output.seek(0)
            sys.exit(f"{command} exited {process.returncode}:\n{output.read().decode()[-3000:]}")
    return Run(seconds, usage.ru_maxrss / 1024)


class Job:
    def __init__(self, root: Path, ssh_config: Path, hosts: Sequence[str]) -> None:
        self.fleet, self.hosts = Fleet(root, ssh_config), list(hosts)
        self.fleet.enlist(self.hosts)
        library = archives.library() + random.Random(0).randbytes(RUNTIME_BYTES)
        self.runtime = archives.runtime(self.fleet, 1, {archives.LIBRARY: library})
        self.env = {
            **self.fleet.env,
            "RUNTIME": str(self.fleet.write("library", library)),
            "LC_ALL": "C.UTF-8",
        }
        self.fleet.write("peers/hosts.py", f"lab = {self.hosts!r}")
        self.set_stage("0")

    def set_stage(self, stage: str) -> None:
        self.env["STAGE"] = stage
        self.fleet.profile(
            f"fixes: [gfx-override]\nmodule_options: {{amdgpu: {{noretry: 0}}}}\nusers: "
            f"[admin]\nenv: {{STAGE: {stage}}}\n{self.runtime}"
        )

    def ansible(self, *, mitogen: bool) -> Run:
        """Pipelined, with many forks and shared connections; their sockets are new, so each run logs in."""
        settings = {
            "FORKS": "50",
            "PIPELINING": "1",
            "TIMEOUT": "60",
            "PYTHON_INTERPRETER": "/usr/bin/python3",
            "SSH_ARGS": f"-F {self.fleet.ssh_config} -o ControlMaster=auto -o ControlPersist=20s",
        }
        if mitogen and (spec := importlib.util.find_spec("ansible_mitogen")) and spec.origin:
            settings |= {
                "STRATEGY": "mitogen_linear",
                "STRATEGY_PLUGINS": f"{Path(spec.origin).parent}/plugins/strategy",
            }
        with tempfile.TemporaryDirectory() as sockets:
            env = {
                f"ANSIBLE_{key}": value
                for key, value in {**settings, "SSH_CONTROL_PATH_DIR": sockets}.items()
            }
            return timed(
                [BIN / "ansible-playbook", "-i", ",".join(self.hosts) + ",", PEERS / "playbook.yml"],
                self.fleet.root,
                self.env | env,
                [0],
            )

    def run(self, tool: str, statuses: Sequence[int] = (0, 3)) -> Run:
        root, config = self.fleet.root, self.fleet.ssh_config
        if tool in ("Ansible", "Mitogen"):
            return self.ansible(mitogen=tool == "Mitogen")
        if tool == STOCK:
            command = [
                BIN / "pyinfra",
                "-y",
                "--sudo",
                "--data",
                f"ssh_config_file={config}",
                "hosts.py",
                PEERS / "stock.py",
            ]
            return timed(command, root / "peers", self.env, [0])
        if tool == SSH:
            each = (
                f"for host; do ssh -n -F {config} -o KexAlgorithms=curve25519-sha256 $host sudo true "
                "& done; wait"
            )
            return timed(["sh", "-c", each, "sh", *self.hosts], root, self.env, [0])
        program, *words = {
            "pyinfra deploy.py": "pyinfra -y inventory deploy.py",
            "rocmfleet apply": "rocmfleet apply -y",
        }.get(tool, tool).split()
        return timed([BIN / program, *words], root, self.env, statuses)
