"""Lab hosts: each a Debian system in mount, PID and UTS namespaces, with sshd on loopback."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lab.hardware import make_sysfs, write
from lab.images import BASE, CACHE, PATH, SCRIPTS, Image

PORT = 2222
# What stands in for the firmware's reset and the kernel's ring buffer.
PROGRAMS = {"usr/local/sbin/reboot": "kill -HUP 1", "usr/local/bin/dmesg": "cat /run/lab/kernel.log"}


def first_child(pid: int) -> int:
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])


@dataclass(frozen=True)
class Host:
    name: str
    folder: Path
    address: str
    image: Image

    @property
    def init(self) -> int:
        return first_child(first_child(int((self.folder / "pid").read_text())))

    def path(self, inside: str) -> Path:
        """For plain files only: an absolute link would lead out of the host."""
        return Path(f"/proc/{self.init}/root{inside}")

    def command(self, script: str) -> list[str]:
        enter = ["nsenter", f"--target={self.init}", "--mount", "--uts", "--ipc", "--pid", "--root", "--wd"]
        return [*enter, "setpriv", "--bounding-set=-sys_boot,-sys_module", "sh", "-ec", script]

    def run(self, script: str, given: bytes = b"") -> str:
        """As root at the host's console."""
        env = {"PATH": PATH, "HOME": "/root", "LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive"}
        done = subprocess.run(
            self.command(script),
            input=given,
            capture_output=True,
            env=env,
            check=False,
            start_new_session=True,
        )
        if done.returncode:
            raise RuntimeError(
                f"{self.name}: {script}\n{(done.stdout + done.stderr).decode(errors='replace')[-3000:]}"
            )
        return done.stdout.decode(errors="replace")

    def is_up(self) -> bool:
        with contextlib.suppress(OSError), socket.create_connection((self.address, PORT), timeout=1):
            return True
        return False

    def wait(self, seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not self.is_up():
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.name} did not start:\n{(self.folder / 'log').read_text()[-2000:]}")
            time.sleep(0.02)

    def power_on(self) -> None:
        env = {"PATH": PATH, "HOST": str(self.folder), "NAME": self.name, "LAYERS": self.image.layers}
        env |= {"ADDRESS": f"{self.address}:{PORT}", "SCRIPTS": str(SCRIPTS)}
        with (self.folder / "log").open("a") as log:
            power = subprocess.Popen(
                # Under nohup, the signal that stands for a reboot would be ignored.
                ["env", "--default-signal", "sh", SCRIPTS / "power.sh"],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        write(self.folder / "pid", power.pid)

    def reset(self) -> None:
        """The reset button: every process dies at once, and the host boots again."""
        init = self.init
        os.kill(init, signal.SIGKILL)
        while Path(f"/proc/{init}").exists():
            time.sleep(0.01)
        self.wait()

    def power_off(self) -> None:
        switch_off(self.folder)


def switch_off(folder: Path) -> None:
    with contextlib.suppress(OSError):
        pid = int((folder / "pid").read_text())
        # After a restart of this machine, the id may be another process's.
        if f"HOST={folder}\0".encode() in Path(f"/proc/{pid}/environ").read_bytes():
            try:
                init = Path(f"/proc/{first_child(first_child(pid))}/ns/mnt")
            except (OSError, IndexError):
                init = None
            os.killpg(pid, signal.SIGKILL)
            while init and init.exists():
                time.sleep(0.005)


class Lab:
    """Hosts ws001, ws002, ... at 127.<network>.x.y, and an ssh_config that reaches them."""

    def __init__(self, name: str, network: int) -> None:
        self.folder, self.network = CACHE / "labs" / name, network
        self.ssh_config = self.folder / "ssh_config"
        self.hosts: list[Host] = []

    def create(self, cards: Sequence[str], image: Image, shared: Sequence[Path]) -> Host:
        number = len(self.hosts) + 1
        name = f"ws{number:03}"
        host = Host(name, self.folder / name, f"127.{self.network}.{number // 250}.{number % 250 + 1}", image)
        upper = host.folder / "upper"
        for part in ("root", "work"):
            (host.folder / part).mkdir(parents=True)
        make_sysfs(host.folder / "sys", cards)
        (host.folder / "shared").write_text("".join(f"{path}\n" for path in shared))
        write(upper / "lab/cmdline", "")
        write(upper / "etc/hosts", Path("/etc/hosts").read_text() + f"\n127.0.0.1 {name}")
        write(
            upper / "etc/ssh/sshd_config.d/lab.conf",
            "AuthorizedKeysFile /etc/ssh/lab_keys\nPasswordAuthentication no",
        )
        write(upper / "etc/ssh/lab_keys", (self.folder / "key.pub").read_text())
        for path, line in PROGRAMS.items():
            write(upper / path, f"#!/bin/sh\n{line}")
            (upper / path).chmod(0o755)
        self.hosts.append(host)
        return host

    def add(self, *hardware: Sequence[str], image: Image = BASE, shared: Sequence[Path] = ()) -> list[Host]:
        """Start a host for each list of cards. `shared` folders of this machine appear in it, read-only."""
        image.build()
        if not self.hosts:
            self.destroy()
            self.folder.mkdir(0o700, parents=True)
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / "key"], check=True
            )
        added = [self.create(cards, image, shared) for cards in hardware]
        for host in added:
            host.power_on()
        key = (BASE.path / "etc/ssh/ssh_host_ed25519_key.pub").read_text()
        write(self.folder / "known_hosts", "".join(f"[{host.address}]:{PORT} {key}" for host in self.hosts))
        blocks = [f"Host {host.name}\n  HostName {host.address}" for host in self.hosts]
        common = (
            f"Host *\n  Port {PORT}\n  User admin\n"
            f"  IdentityFile {self.folder}/key\n  UserKnownHostsFile {self.folder}/known_hosts"
        )
        write(self.ssh_config, "\n".join([*blocks, common]))
        for host in added:
            host.wait()
        return added

    def destroy(self) -> None:
        for pid_file in self.folder.glob("*/pid"):
            switch_off(pid_file.parent)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.hosts = []
