"""Boot loaders with entry files, and hosts that must not be rebooted. The real ones boot in tests/slow."""

import json
import struct
import uuid

import pytest

from rocmfleet.host import paths
from tests.support.acts import OPTION, TRIAL_COMMAND, boot_id, boot_into_trial, pretend_grub, put, text_of
from tests.support.fleet import fingerprint, shadow
from tests.support.platforms import (
    GLOBAL,
    loader_variable,
    pretend_rhel_boot,
    pretend_systemd_boot,
    running_kernel,
    set_variable,
)

ARGUMENTS = "kernel_args: [iommu=pt, pci=realloc, quiet]\n"
THEIRS = 'ro quiet pci=noaer iommu=off acpi_osi="Windows 2020"'
FILES = "/etc /boot"


@pytest.mark.parametrize("options", [THEIRS, "$kernelopts $tuned_params"], ids=["RHEL 9", "RHEL 8"])
def test_arguments_go_after_an_entrys_own_and_spare_the_rescue_entry(fleet, host, options):
    entry, rescue = pretend_rhel_boot(host, options)
    found, untouched = fingerprint(host, FILES), text_of(host, f"{rescue} /etc/default/grub")
    fleet.profile(ARGUMENTS)

    said = fleet.apply().out

    added = "iommu=pt pci=realloc" + ("" if options == THEIRS else " quiet")
    assert f"options {options} {added}\n" in text_of(host, entry)
    assert text_of(host, f"{rescue} /etc/default/grub") == untouched
    assert text_of(host, paths.KERNEL_CMDLINE) == (f"{THEIRS} {added}\n" if options == THEIRS else "")
    if options == THEIRS:
        assert "replaces, the host's own iommu=off" in said and "adds to the host's own pci=noaer" in said
    fleet.assert_converged()
    fleet.run("remove", "-y")
    assert fingerprint(host, FILES) == found


def test_an_entry_that_lacks_an_argument_is_drift(fleet, host):
    entry, _ = pretend_rhel_boot(host, "ro")
    fleet.profile("kernel_args: [iommu=pt]")
    fleet.apply()
    host.run(f"sed -i 's/^options.*/options ro splash/' {entry}")

    assert fleet.apply().targets == ["kernel arguments"]
    assert "options ro splash iommu=pt\n" in text_of(host, entry)


def test_what_the_first_release_had_grubby_add_is_taken_out_by_grubby(fleet, host):
    entry, _ = pretend_rhel_boot(host, "ro iommu=pt")
    host.run("echo iommu=pt >> /run/lab/cmdline")
    fleet.profile("kernel_args: [iommu=pt]")
    fleet.apply()
    state = json.loads(text_of(host, paths.STATE)) | {"kernel_args": {"iommu=pt": ["iommu=off"]}}
    put(host, paths.STATE, json.dumps(state), "600")
    fleet.assert_converged()

    fleet.run("remove", "-y")

    calls = "--update-kernel=ALL --remove-args=iommu=pt\n--update-kernel=ALL --args=iommu=off\n"
    assert text_of(host, "/lab/grubby") == calls and "iommu=pt" in text_of(host, entry)


@pytest.mark.parametrize("falling_back", [False, True])
def test_a_trial_with_entry_files_leaves_nothing_behind(fleet, host, falling_back):
    entry, rescue = pretend_rhel_boot(host, "ro quiet")
    host.run("mkdir -p /run/systemd/system")
    fleet.profile()
    fleet.apply()
    found = fingerprint(host, FILES)
    fleet.profile("kernel_args: [iommu=pt]")

    fleet.apply()

    assert "options ro quiet panic=10 iommu=pt\n" in text_of(host, entry)
    assert "panic" not in text_of(host, rescue) and "rocmfleet-fallback" in text_of(
        host, "/boot/grub2/custom.cfg"
    )
    put(host, "/lab/cmdline", paths.FALLBACK_ARG if falling_back else "panic=10 iommu=pt")
    boot_into_trial(host)
    expected = "ro quiet" if falling_back else "ro quiet iommu=pt"
    assert f"options {expected}\n" in text_of(host, entry)
    assert text_of(host, paths.KERNEL_CMDLINE) == expected + "\n", "kernel-install must not copy this boot's"
    if falling_back:
        put(host, "/lab/cmdline", "")
        boot_into_trial(host)
        assert fingerprint(host, FILES) == found


def test_systemd_boot_gets_the_trial_although_grub_is_left_over(fleet, host):
    pretend_grub(host)
    entry = pretend_systemd_boot(host)
    other = "/boot/efi/loader/entries/arch.conf"
    put(host, other, "linux /vmlinuz-linux\noptions root=LABEL=arch\n")
    host.run("echo 'ro root=LABEL=root' > /run/lab/cmdline")
    set_variable(host, "LoaderEntryDefault", "0a1b-*")
    fleet.profile(OPTION + "kernel_args: [iommu=pt]")

    fleet.apply()

    assert loader_variable(host, "LoaderEntryOneShot") == entry.rpartition("/")[2]
    assert loader_variable(host, "LoaderEntryDefault") == paths.FALLBACK_ENTRY
    assert "iommu=pt" in text_of(host, entry) and "iommu" not in text_of(host, other)
    assert not text_of(host, f"{paths.GRUB} {paths.GRUB_CUSTOM}")
    host.run("cmp /boot/initrd.img-* /boot/efi/0a1b/*/initrd")
    assert "zz-rocmfleet" not in host.run("lsinitramfs /boot/efi/rocmfleet-fallback/initrd")
    fleet.assert_converged()


def test_a_rebuild_that_did_not_reach_the_loaders_copy_is_made_again(fleet, host):
    pretend_systemd_boot(host)
    put(host, "/etc/initramfs/post-update.d/copy", "#!/bin/sh\nexit 1\n", "755")
    fleet.profile(OPTION)
    fleet.apply(status=1)
    assert not loader_variable(host, "LoaderEntryOneShot"), "a copy that may be torn gets no try"
    host.run("rm /etc/initramfs/post-update.d/copy")
    shadow(host, "sync", 'echo "$@" >> /run/synced')

    fleet.apply()

    host.run("cmp /boot/initrd.img-* /boot/efi/0a1b/*/initrd")
    assert loader_variable(host, "LoaderEntryOneShot") and "/boot/efi" in text_of(host, "/run/synced")


def test_the_fallback_mends_a_copy_that_a_power_cut_has_torn(fleet, host):
    pretend_systemd_boot(host)
    fleet.profile(OPTION)
    fleet.apply()
    host.run(
        "cp /boot/efi/rocmfleet-fallback/initrd /boot/initrd.img-*; truncate -s 9 /boot/efi/0a1b/*/initrd"
    )

    host.run(f"""
        echo ro {paths.FALLBACK_ARG} > /run/lab/cmdline; cat /proc/sys/kernel/random/uuid > /run/lab/boot_id
        bootctl set-oneshot ''; {TRIAL_COMMAND}""")

    host.run("cmp /boot/initrd.img-* /boot/efi/0a1b/*/initrd")
    assert not loader_variable(host, "LoaderEntryDefault")


@pytest.mark.parametrize("loader", ["rEFInd", "kernelstub", "a unified image"])
def test_a_loader_that_cannot_be_served_is_promised_nothing(fleet, host, loader):
    pretend_grub(host)
    if loader == "rEFInd":
        host.run(r"printf '%s\n' 'ro initrd=\boot\initrd.img' > /run/lab/cmdline")
    elif loader == "kernelstub":
        pretend_systemd_boot(host)
        shadow(host, "kernelstub", "exit 1")
    else:
        set_variable(host, "StubInfo", "systemd-stub 257")
    fleet.profile(OPTION + "kernel_args: [iommu=pt]")

    result = fleet.apply(status=1)

    assert "iommu=pt was left out" in result.out and "No trial boot is possible" in result.out
    assert bool(text_of(host, paths.MODPROBE)) == (loader != "a unified image")
    assert not text_of(host, f"{paths.GRUB} {paths.GRUB_CUSTOM}")


def is_rebooted(fleet, host, text=""):
    before = boot_id(host)
    fleet.profile(OPTION + text)
    fleet.roll_out(status=None)
    return boot_id(host) != before


ROOT_ON_LUKS = """
number=$(awk '$5 == "/" {print $3}' /proc/self/mountinfo); disk=/sys/dev/block/$number/slaves/dm-0/dm
mkdir -p $disk && echo CRYPT-LUKS2-1-system > $disk/uuid && echo system > $disk/name"""
ENCRYPTED = {
    "a key script": "echo 'root UUID=1 /etc/passwd luks,keyscript=decrypt_keyctl' > /etc/crypttab",
    "a key file that is gone": "echo 'home UUID=1 /etc/home.key luks' > /etc/crypttab",
    "mounted by fstab": "echo 'home UUID=1 none noauto' > /etc/crypttab; echo '/dev/mapper/home /home ext4' > /etc/fstab",
    "a TPM": "echo 'root UUID=1 none luks,tpm2-device=auto' > /etc/crypttab",
    "the key inside the disk": "echo 'root UUID=1 /etc/passwd luks' > /etc/crypttab; echo GRUB_ENABLE_CRYPTODISK=y > /etc/default/grub",
    "dracut's argument": "echo '# none' > /etc/crypttab; echo rd.luks.name=1=root > /run/lab/cmdline",
    "Arch's argument": "echo cryptdevice=UUID=1:root > /run/lab/cmdline",
    "LVM on LUKS": ROOT_ON_LUKS,
}


def test_no_encrypted_host_is_rebooted_without_leave(fleet, host):
    for layout, script in ENCRYPTED.items():
        host.run("rm -f /etc/crypttab /etc/default/grub; echo ro > /run/lab/cmdline\n" + script)
        assert not is_rebooted(fleet, host), layout

    assert is_rebooted(fleet, host, "disk_unlock: automatic")


def test_disks_that_no_boot_waits_for_are_not_in_the_way(fleet, host):
    put(
        host,
        "/etc/crypttab",
        "swap /dev/a /dev/urandom swap\ndata UUID=1 /etc/passwd\nusb UUID=2 none noauto\n",
    )
    assert is_rebooted(fleet, host)


def boot_option(title, loader=""):
    """A Boot#### variable: active, with a path to a file on a partition, or else to a network card."""
    path = struct.pack("<BBH", 3, 11, 37) + bytes(33)
    if loader:
        name = (loader + "\0").encode("utf-16-le")
        path = struct.pack("<BBHIQQ", 4, 1, 42, 1, 2048, 1000) + uuid.UUID(int=1).bytes_le + b"\2\2"
        path += struct.pack("<BBH", 4, 4, 4 + len(name)) + name
    path += b"\x7f\xff\4\0"
    return struct.pack("<IH", 1, len(path)) + (title + "\0").encode("utf-16-le") + path


def test_no_reboot_into_another_system(fleet, host):
    def set_numbers(name, *numbers):
        set_variable(host, name, struct.pack(f"<{len(numbers)}H", *numbers), GLOBAL)

    options = [
        ("PXE",),
        ("ubuntu", r"\EFI\ubuntu\shimx64.efi"),
        ("Windows", r"\EFI\Microsoft\Boot\bootmgfw.efi"),
    ]
    for number, option in enumerate(options):
        set_variable(host, f"Boot{number:04X}", boot_option(*option), GLOBAL)
    set_numbers("BootCurrent", 1)
    set_numbers("BootOrder", 0, 2, 1)
    assert not is_rebooted(fleet, host)
    set_numbers("BootOrder", 0, 1, 2)
    set_numbers("BootNext", 2)
    assert not is_rebooted(fleet, host)
    set_numbers("BootNext")
    menu = f"menuentry Linux {{\n linux /vmlinuz-{running_kernel(host)}\n}}\nmenuentry 'Windows 11' {{\n}}\n"
    put(host, "/boot/grub/grub.cfg", 'set default="1"\n' + menu)
    assert not is_rebooted(fleet, host)
    assert "The next boot is another system: Windows 11" in fleet.json("status", status=3).out

    put(host, "/boot/grub/grub.cfg", 'set default="0"\n' + menu)
    assert is_rebooted(fleet, host)


@pytest.mark.parametrize(
    "answer", ["""echo 'a(ssssuu) 1 "shutdown:sleep" "trainer" "a \\"run\\"" "block" 0 7'""", "exit 1"]
)
def test_an_inhibitor_is_seen_without_json_and_one_that_cannot_be_read_counts(fleet, host, answer):
    shadow(host, "busctl", f'case "$*" in *--json*) exit 1;; esac\n{answer}')
    host.run("mkdir -p /run/systemd/system /run/systemd/inhibit; touch /run/systemd/inhibit/1")
    assert not is_rebooted(fleet, host)
