"""A lab host that really boots, in QEMU: UEFI with Secure Boot and Microsoft's keys, or a BIOS.

All that makes up a machine is in one folder: its disk, its UEFI variables and, if it was saved, its memory.
"""

import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lab.hardware import write
from lab.images import BASE

OVMF = Path("/usr/share/OVMF")
# The Secure Boot firmware guards its variables in System Management Mode.
UEFI = (
    *("-machine", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"),
    *("-global", "ICH9-LPC.disable_s3=1"),
    *("-drive", f"if=pflash,unit=0,format=raw,readonly=on,file={OVMF}/OVMF_CODE_4M.ms.fd"),
    *("-drive", "if=pflash,unit=1,format=raw,file=variables"),
)
BOOT_ID = "/proc/sys/kernel/random/boot_id"


class Machine:
    name = "vm"

    def __init__(self, folder: Path) -> None:
        self.folder, self.ssh_config = folder, folder / "ssh_config"
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        host_key = (BASE.path / "etc/ssh/ssh_host_ed25519_key.pub").read_text()
        write(folder / "known_hosts", f"[127.0.0.1]:{self.port} {host_key}")
        settings = f"HostName 127.0.0.1\n Port {self.port}\n User admin\n IdentityFile {folder}/key"
        write(self.ssh_config, f"Host vm\n {settings}\n UserKnownHostsFile {folder}/known_hosts")
        self.process: subprocess.Popen[bytes] | None = None
        self.switching = threading.Lock()
        self.boots = 0

    @classmethod
    def copy_of(cls, saved: Path, folder: Path) -> "Machine":
        """A machine that starts as the saved one stopped, and leaves that as it is."""
        folder.mkdir(parents=True, exist_ok=True)
        overlay = [
            "qemu-img",
            "create",
            "-q",
            "-f",
            "qcow2",
            "-F",
            "qcow2",
            "-b",
            saved / "disk",
            folder / "disk",
        ]
        subprocess.run(overlay, check=True)
        for name in ("key", "variables"):
            if (saved / name).exists():
                shutil.copy(saved / name, folder)
        return cls(folder)

    @property
    def console(self) -> str:
        return (self.folder / "console").read_text(errors="replace")

    def launch(self, *more: str) -> None:
        """Start QEMU, and a new one at each reboot: one that has run for long boots several times slower."""
        command = [
            *("qemu-system-x86_64", "-machine", "q35", "-m", "1536", "-nodefaults", "-display", "none"),
            *("-drive", "file=disk,if=virtio,cache=writeback", "-device", "virtio-rng-pci"),
            *("-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{self.port}-:22"),
            *("-device", "virtio-net-pci,netdev=net,romfile=", "-no-reboot", "-monitor", "stdio"),
            *("-chardev", "file,id=console,path=console,append=on", "-serial", "chardev:console"),
            *(UEFI if (self.folder / "variables").exists() else ()),
            *more,
        ]
        started = subprocess.Popen(command, cwd=self.folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        self.process, self.boots = started, self.boots + 1

        def follow() -> None:
            status = started.wait()
            with self.switching:
                if self.process is started and not status:
                    self.launch()

        threading.Thread(target=follow, daemon=True).start()

    def power_on(self, *more: str) -> None:
        self.launch(*more)
        self.wait()

    def resume(self, saved: Path) -> None:
        self.power_on("-incoming", f"exec:cat {saved}/memory")

    def detach(self) -> "subprocess.Popen[bytes] | None":
        """Take the running QEMU, so that no other follows it."""
        with self.switching:
            process, self.process = self.process, None
        return process

    def save(self) -> None:
        """Write the machine's memory beside its disk, and stop it."""
        process = self.detach()
        assert process
        process.communicate(
            b'migrate_set_parameter max-bandwidth 8G\nmigrate "exec:cat > memory"\nquit\n', 600
        )

    def power_off(self) -> None:
        """Pull the plug. Whatever the machine had not flushed to its disk is lost."""
        if process := self.detach():
            process.kill()
            process.wait()

    def shut_down(self) -> None:
        process = self.detach()
        assert process
        self.attempt("poweroff")
        process.wait(600)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Leave no QEMU running after an error."""
        try:
            yield
        except BaseException:
            self.power_off()
            raise

    def attempt(self, script: str) -> subprocess.CompletedProcess[bytes]:
        options = ("-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=20", "-o", "BatchMode=yes")
        command = ["ssh", "-F", str(self.ssh_config), *options, "vm", "sudo sh -e"]
        return subprocess.run(
            command, input=f"{{\n{script}\n}} </dev/null".encode(), capture_output=True, check=False
        )

    def run(self, script: str) -> str:
        done = self.attempt(script)
        if done.returncode:
            raise RuntimeError(f"{script}\n{(done.stdout + done.stderr).decode(errors='replace')[-3000:]}")
        return done.stdout.decode(errors="replace")

    def wait(self, until: str = "true", seconds: float = 900) -> None:
        deadline = time.monotonic() + seconds
        while self.attempt(until).returncode:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{until}\n{self.console[-3000:]}")
            time.sleep(4)

    def await_verdict(self, earlier_boot: str = "none") -> None:
        """Wait until the machine is up in another boot than that, with its boot unit at rest."""
        self.wait(
            f"if grep -q {earlier_boot} {BOOT_ID}; then exit 1; fi\n"
            "if systemctl is-active --quiet rocmfleet-trial; then exit 1; fi\n"
            "systemctl is-system-running | grep -qx -e running -e degraded"
        )

    def reboot(self) -> None:
        """As a person at the machine would."""
        before = self.run(f"cat {BOOT_ID}").strip()
        self.attempt("reboot")
        self.await_verdict(before)
