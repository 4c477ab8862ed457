"""The kinds of virtual machine. Each is set up once and saved while it runs, so a copy starts in seconds.

They run Debian 13 with its signed shim, GRUB and kernel, and the real amdgpu module with no GPU under it.
"""

import fcntl
import hashlib
import inspect
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lab.hardware import TOPOLOGY, make_sysfs, write
from lab.images import BOOTABLE, CACHE, PATH, SCRIPTS, isolated
from lab.vm import OVMF, Machine

ROOT_START, ROOT_SIZE = 1024 << 20, 3072 << 20
SPARE_PARTITION = "/dev/vda3"
SHIM_VENDOR = "605dab50-e046-4300-abb6-3dd810dd8b23"
FILES = {
    "etc/fstab": "LABEL=root / ext4 defaults 0 0",
    "etc/hostname": "vm",
    "etc/hosts": "127.0.0.1 localhost vm",
    "etc/default/grub.d/lab.cfg": 'GRUB_TIMEOUT=0\nGRUB_TERMINAL=console\nGRUB_CMDLINE_LINUX="console=ttyS0"',
    "etc/initramfs-tools/modules": "virtio_pci\nvirtio_blk\next4",
    "etc/initramfs-tools/conf.d/lab": "COMPRESS=zstd\nCOMPRESSLEVEL=1\nRESUME=none\nFSTYPE=ext4",
    "etc/modules-load.d/lab.conf": "amdgpu",
    "etc/systemd/network/lab.network": "[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24",
    "etc/ssh/sshd_config.d/lab.conf": "AuthorizedKeysFile /etc/ssh/lab_keys\nPasswordAuthentication no",
    # The module has no card to report, so whenever it is loaded a made-up topology goes over its own.
    "etc/udev/rules.d/lab.rules": 'SUBSYSTEM=="kfd", TAG+="systemd", ENV{SYSTEMD_WANTS}="lab-gpu.service"',
    "etc/systemd/system/lab-gpu.service": (
        "[Unit]\nDefaultDependencies=no\n[Service]\nType=oneshot\nRemainAfterExit=yes\n"
        f"ExecStart=/usr/bin/mount --bind /lab/sys/{TOPOLOGY}/nodes /sys/{TOPOLOGY}/nodes"
    ),
}
INSTALL_GRUB = "grub-install --target=x86_64-efi --no-nvram --force-extra-removable && update-grub"


@dataclass(frozen=True)
class Kind:
    set_up: Callable[[Path], None]
    """Leaves a machine in the folder."""
    parent: "Kind | None" = None

    @property
    def path(self) -> Path:
        before = self.parent.path.name if self.parent else BOOTABLE.path.name
        shared = [FILES, INSTALL_GRUB, (SCRIPTS / "disk.sh").read_text(), inspect.getsource(Machine.launch)]
        recipe = repr([before, inspect.getsource(self.set_up), shared]).encode()
        return CACHE / "images" / f"vm-{self.set_up.__name__}-{hashlib.sha256(recipe).hexdigest()[:10]}"

    def build(self) -> Path:
        (self.parent or BOOTABLE).build()
        with (self.path.parent / f"vm-{self.set_up.__name__}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (self.path / "done").exists():
                print(
                    f"Setting up the lab's machine `{self.set_up.__name__}`; this happens once.",
                    file=sys.stderr,
                )
                shutil.rmtree(self.path, ignore_errors=True)
                self.path.mkdir(0o700)
                self.set_up(self.path)
                (self.path / "done").touch()
        return self.path

    def start(self, folder: Path) -> Machine:
        """A running copy, whose changes go to `folder`."""
        machine = Machine.copy_of(self.build(), folder)
        with machine.guarded():
            machine.resume(self.path)
        return machine


def boot_and_save(machine: Machine, proof: str) -> None:
    with machine.guarded():
        machine.power_on()
        machine.await_verdict()
        machine.run(f"{proof}\ntest -e /dev/kfd\nsync")
        machine.save()


def changed(kind: Kind, folder: Path, script: str) -> Machine:
    """A copy that has run this script, and has been shut down."""
    machine = kind.start(folder)
    with machine.guarded():
        machine.run(script)
        machine.shut_down()
    return machine


def installed(folder: Path) -> None:
    """A disk that both kinds of firmware can boot. QEMU itself loads the kernel while GRUB is installed."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    for path, text in {**FILES, "etc/ssh/lab_keys": (folder / "key.pub").read_text()}.items():
        write(folder / "upper" / path, text)
    make_sysfs(folder / "upper/lab/sys", ["gfx1031"])
    sizes = {"ROOT_START": str(ROOT_START), "ROOT_SIZE": str(ROOT_SIZE)}
    env = {**os.environ, "PATH": PATH, "LAYERS": BOOTABLE.layers, **sizes}
    subprocess.run(isolated("sh", "-eu", str(SCRIPTS / "disk.sh")), cwd=folder, env=env, check=True)
    overlay = [
        "qemu-img",
        "create",
        "-q",
        "-f",
        "qcow2",
        "-F",
        "raw",
        "-b",
        folder / "disk.raw",
        folder / "disk",
    ]
    subprocess.run(overlay, check=True)
    machine = Machine(folder)
    with machine.guarded():
        machine.power_on("-kernel", "vmlinuz", "-initrd", "initrd", "-append", "root=/dev/vda4 console=ttyS0")
        machine.run(f"""
            mkfs.vfat -F 32 -n ESP /dev/vda1 && echo 'LABEL=ESP /boot/efi vfat umask=0077 0 0' >> /etc/fstab
            mount -t vfat /dev/vda1 /boot/efi && grub-install --target=i386-pc /dev/vda
            {INSTALL_GRUB}""")
        machine.shut_down()


def bios(folder: Path) -> None:
    boot_and_save(Machine.copy_of(INSTALLED.path, folder), "test ! -e /sys/firmware/efi")


def uefi(folder: Path) -> None:
    shutil.copy(OVMF / "OVMF_VARS_4M.ms.fd", folder / "variables")
    boot_and_save(Machine.copy_of(INSTALLED.path, folder), "mokutil --sb-state | grep 'SecureBoot enabled'")


def enrolled_key(folder: Path) -> None:
    """DKMS's key is in shim's list, as after `mokutil --import` and a visit to the console."""
    editor = [sys.executable, "-m", "virt.firmware.vars", "--input", OVMF / "OVMF_VARS_4M.ms.fd"]
    key = ["--add-mok", SHIM_VENDOR, INSTALLED.path / "mok.pub", "--output", folder / "variables"]
    subprocess.run([*editor, *key], check=True, capture_output=True)
    boot_and_save(Machine.copy_of(INSTALLED.path, folder), "mokutil --list-enrolled | grep DKMS")


def moving_boot_to(device: str, file_system: str) -> str:
    return f"""
        mkfs.{file_system} -q {device} && umount /boot/efi && mount {device} /mnt
        mv /boot/* /mnt && umount /mnt && sed -i '1a {device} /boot {file_system} defaults 0 0' /etc/fstab
        mount /boot && mount /boot/efi
        {INSTALL_GRUB}"""


def boot_on_lvm(folder: Path) -> None:
    """/boot is XFS on a logical volume, which GRUB can read and cannot write."""
    volume = f"vgcreate lab {SPARE_PARTITION} && lvcreate --extents 100%FREE --name boot lab"
    machine = changed(UEFI, folder, volume + moving_boot_to("/dev/lab/boot", "xfs"))
    boot_and_save(machine, "grub-probe --target=abstraction /boot | grep lvm")


def systemd_boot(folder: Path) -> None:
    """shim starts systemd-boot, whose entries kernel-install writes. GRUB and its menu are left over."""
    script = """
        cd /boot/efi/EFI && cp BOOT/BOOTX64.EFI /run/shim && bootctl install --no-variables
        cp /run/shim BOOT/BOOTX64.EFI
        for loader in BOOT/grubx64.efi debian/grubx64.efi; do
          cp /usr/lib/systemd/boot/efi/systemd-bootx64.efi.signed $loader
        done
        kernel-install add $(uname -r) /boot/vmlinuz-$(uname -r)"""
    boot_and_save(changed(UEFI, folder, script), "bootctl status | grep 'Product: systemd-boot'")


def luks_root(folder: Path) -> None:
    """The root is LUKS. A key in the initramfs opens it, and no file of the running system says so."""
    hook = """
        cd /usr/share/initramfs-tools/hooks && mv /lab/hooks/cryptroot /lab/hooks/dmsetup .
        printf '%s\\n' '#!/bin/sh' '[ "$1" != prereqs ] || exec echo cryptroot' 'printf lab > $DESTDIR/key' \\
          'echo "system /dev/vda4 /key luks" > $DESTDIR/cryptroot/crypttab' > lab && chmod +x lab
        printf '%s\\n' dm-crypt xts aes_generic sha256_generic >> /etc/initramfs-tools/modules
        update-initramfs -u"""
    machine = changed(UEFI, folder, hook + moving_boot_to(SPARE_PARTITION, "ext4"))
    partition = f"driver=raw,offset={ROOT_START},file.driver=qcow2,file.file.filename=disk"
    secret = ["--object", "secret,id=key,data=lab", "-O", "luks", "-o", "key-secret=key,iter-time=10"]
    for arguments in (
        ["--image-opts", f"{partition},size={ROOT_SIZE}", *secret, "root.luks"],
        ["-n", "-f", "raw", "root.luks", "--target-image-opts", partition],
    ):
        subprocess.run(["qemu-img", "convert", *arguments], cwd=folder, check=True)
    (folder / "root.luks").unlink()
    boot_and_save(machine, "findmnt / | grep /dev/mapper/system")


INSTALLED = Kind(installed)
BIOS = Kind(bios, INSTALLED)
UEFI = Kind(uefi, INSTALLED)
ENROLLED_KEY = Kind(enrolled_key, INSTALLED)
BOOT_ON_LVM = Kind(boot_on_lvm, UEFI)
SYSTEMD_BOOT = Kind(systemd_boot, UEFI)
LUKS_ROOT = Kind(luks_root, UEFI)
