"""A lab host that really boots: QEMU, GRUB, systemd and the real amdgpu module, with no GPU under it."""

import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

from lab.hardware import TOPOLOGY, make_sysfs, write
from lab.images import BASE, BOOTABLE, CACHE, PATH, SCRIPTS, isolated

# The module has no card to report, so a made-up topology goes over its own.
GPU_UNIT = f"""\
[Unit]
DefaultDependencies=no
After=systemd-modules-load.service
ConditionPathExists=/sys/module/amdgpu
[Service]
Type=oneshot
ExecStart=/usr/bin/mount --bind /lab/sys/{TOPOLOGY}/nodes /sys/{TOPOLOGY}/nodes
[Install]
WantedBy=sysinit.target"""
FILES = {
    "etc/fstab": "LABEL=root / ext4 defaults 0 0",
    "etc/hostname": "vm",
    "etc/hosts": "127.0.0.1 localhost vm",
    "etc/default/grub.d/lab.cfg": 'GRUB_TIMEOUT=0\nGRUB_TERMINAL=console\nGRUB_CMDLINE_LINUX="console=ttyS0"',
    "etc/initramfs-tools/modules": "virtio_pci\nvirtio_blk\next4",
    "etc/initramfs-tools/conf.d/lab": "COMPRESS=zstd\nCOMPRESSLEVEL=1\nRESUME=none\nFSTYPE=ext4",
    "etc/modules-load.d/lab.conf": "amdgpu",
    "etc/systemd/network/lab.network": "[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24",
    "etc/systemd/system/lab-gpu.service": GPU_UNIT,
    "etc/ssh/sshd_config.d/lab.conf": "AuthorizedKeysFile /etc/ssh/lab_keys\nPasswordAuthentication no",
}


class Machine:
    def __init__(self, folder: Path, key: Path) -> None:
        self.folder, self.ssh_config = folder, folder / "ssh_config"
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        host_key = (BASE.path / "etc/ssh/ssh_host_ed25519_key.pub").read_text()
        write(folder / "known_hosts", f"[127.0.0.1]:{self.port} {host_key}")
        settings = f"HostName 127.0.0.1\n Port {self.port}\n User admin\n IdentityFile {key}"
        write(self.ssh_config, f"Host vm\n {settings}\n UserKnownHostsFile {folder}/known_hosts")
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, disk: str, *more: str) -> None:
        command = [
            *("qemu-system-x86_64", "-machine", "q35,graphics=off", "-m", "2048", "-display", "none"),
            *("-drive", f"{disk},if=virtio,cache=unsafe", "-device", "virtio-rng-pci"),
            *("-nic", f"user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:{self.port}-:22"),
            *("-serial", f"file:{self.folder}/console", *more),
        ]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        self.wait()

    def attempt(self, script: str) -> subprocess.CompletedProcess[str]:
        options = ("-o", "ConnectTimeout=10", "-o", "ServerAliveInterval=10", "-o", "BatchMode=yes")
        command = ["ssh", "-F", str(self.ssh_config), *options, "vm", "sudo sh -e"]
        return subprocess.run(command, input=script, capture_output=True, text=True, check=False)

    def run(self, script: str) -> str:
        done = self.attempt(script)
        if done.returncode:
            raise RuntimeError(f"{script}\n{done.stdout}{done.stderr}")
        return done.stdout

    def wait(self, until: str = "true", seconds: float = 900) -> None:
        deadline = time.monotonic() + seconds
        while self.attempt(until).returncode:
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"{until}\n{(self.folder / 'console').read_text(errors='replace')[-3000:]}"
                )
            time.sleep(3)

    def reboot(self) -> None:
        """As a person at the machine would. Returns once it is up and any trial is over."""
        before = self.run("cat /proc/sys/kernel/random/boot_id").strip()
        self.attempt("reboot")
        self.wait(
            f"! grep -q {before} /proc/sys/kernel/random/boot_id && test ! -e /var/lib/rocmfleet/program"
        )

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()


def make_disk(work: Path) -> None:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", work / "key"], check=True)
    for path, text in {**FILES, "etc/ssh/lab_keys": (work / "key.pub").read_text()}.items():
        write(work / "upper" / path, text)
    make_sysfs(work / "upper/lab/sys", ["gfx1031"])
    env = {**os.environ, "PATH": PATH, "LAYERS": BOOTABLE.build().layers}
    subprocess.run(isolated("sh", "-eu", str(SCRIPTS / "disk.sh")), cwd=work, env=env, check=True)
    machine = Machine(work, work / "key")
    try:
        direct = (
            "-kernel",
            f"{work}/vmlinuz",
            "-initrd",
            f"{work}/initrd",
            "-append",
            "root=/dev/vda1 console=ttyS0",
        )
        machine.start(f"file={work}/disk.raw,format=raw", *direct)
        machine.run("grub-install /dev/vda; update-grub; sync")
        machine.attempt("poweroff")
        assert machine.process
        machine.process.wait(300)
    finally:
        machine.stop()


def boot(folder: Path) -> Machine:
    """A fresh machine, whose changes go to a file in `folder`."""
    inputs = repr(FILES) + (SCRIPTS / "disk.sh").read_text() + BOOTABLE.build().path.name
    image = CACHE / "images" / f"disk-{hashlib.sha256(inputs.encode()).hexdigest()[:10]}"
    with (image.parent / "disk.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (image / "done").exists():
            shutil.rmtree(image, ignore_errors=True)
            image.mkdir(0o700)
            make_disk(image)
            (image / "done").touch()
    overlay = [
        "qemu-img",
        "create",
        "-q",
        "-f",
        "qcow2",
        "-F",
        "raw",
        "-b",
        image / "disk.raw",
        folder / "disk",
    ]
    subprocess.run(overlay, check=True)
    machine = Machine(folder, image / "key")
    try:
        machine.start(f"file={folder}/disk,format=qcow2")
    except BaseException:
        machine.stop()
        raise
    return machine
