"""The trial's boot unit, run on a lab host as systemd would run it. GRUB itself runs in tests/slow."""

import pytest

from rocmfleet.host import paths
from tests.support.acts import OPTION, TRIAL_COMMAND, boot_id, detach, put, text_of
from tests.support.fleet import eventually, fingerprint, shadow
from tests.support.platforms import await_rest, boot_through_grub, boots

LOADER = "/etc /boot/grub"
COUNTER = paths.FALLBACK + "/counter"
IMAGE = "stat -c %i /boot/initrd.img-*"
NO_GPU = "rm -r /sys/devices/virtual/kfd"
PANIC = "kill -HUP 1; sleep 5"
TRACES = f"find /boot /etc {paths.STATE_DIR} -name '*trial*' -o -name '*fallback' -o -name program"


def on_trial(fault):
    return f"if grep -q panic=10 /proc/cmdline; then {fault}; fi"


@pytest.fixture
def host(host, fleet):
    fleet.enlist([host], trial_timeout=2)
    return host


def test_a_healthy_boot_confirms_the_trial_and_clears_it_away(fleet, host):
    boot_through_grub(host)
    fleet.profile(OPTION + "kernel_args: [iommu=pt]")
    assert "trial boot" in fleet.apply().targets
    assert "'amdgpu.noretry=-1'" in text_of(host, paths.GRUB_CUSTOM), "the fallback pins the live value"
    assert not host.path(paths.GRUB_ENV).exists(), "other programs rewrite grubenv with no lock"
    sourced = f"GRUB_CMDLINE_LINUX_DEFAULT=quiet; . {paths.GRUB}; echo $GRUB_CMDLINE_LINUX_DEFAULT"
    assert host.run(sourced) == "quiet iommu=pt\n"

    host.reset()
    await_rest(host, 1)

    assert fleet.json("history").host["history"][-1]["what"] == "confirmed by a boot"
    assert host.run(TRACES) == ""
    assert fleet.json("status").host["state"] == "ok"
    fleet.profile(OPTION)
    fleet.apply()
    assert "panic=10" in text_of(host, "/proc/cmdline")
    assert "panic=10" not in text_of(host, paths.GRUB_CUSTOM)


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        (NO_GPU, "0 of 1 GPUs came up"),
        ("rm -r /sys/module/amdgpu", "the amdgpu module did not load"),
        ("echo 1 > /sys/module/amdgpu/parameters/noretry", "amdgpu.noretry is 1, not 0"),
        (PANIC, "did not get far enough"),
    ],
)
def test_a_failed_try_ends_in_the_fallback_with_the_files_restored(fleet, host, fault, why):
    boot_through_grub(host, on_trial(fault))
    fleet.profile("env: {STAGE: good}")
    fleet.apply()
    good = fingerprint(host, LOADER)
    fleet.profile("env: {STAGE: bad}\n" + OPTION)
    fleet.apply()

    host.reset()
    await_rest(host, 2)

    assert paths.FALLBACK_ARG in text_of(host, "/proc/cmdline")
    assert fingerprint(host, LOADER) == good
    assert "zz-rocmfleet" not in host.run("lsinitramfs /boot/initrd.img-*")
    status = fleet.json("status", status=1)
    assert (status.host["state"], status.host["generation"]) == ("rolled-back", 1)
    assert why in status.out
    assert fleet.roll_out(status=1).host["state"] == "rolled-back"


@pytest.mark.parametrize(
    "damage", [f"echo '# ours' > {paths.GRUB_CUSTOM}", f"rm -r {paths.FALLBACK}", f"rm {paths.TRIAL_UNIT}"]
)
def test_a_damaged_fallback_fails_status_and_is_mended_before_a_reboot(fleet, host, damage):
    boot_through_grub(host, on_trial(PANIC))
    fleet.profile("kernel_args: [iommu=off]")
    fleet.apply()

    host.run(damage)

    assert "the next boot has no fallback" in fleet.json("status", status=1).out
    assert fleet.roll_out("--reboot-timeout=1m", status=1).host["state"] == "rolled-back"
    assert boots(host) == 2


def test_a_blacklist_that_was_typed_into_the_menu_does_not_outlast_its_boot(fleet, host):
    boot_through_grub(host)
    host.run("echo $(cat /proc/cmdline) modprobe.blacklist=amdgpu > /run/lab/cmdline")
    fleet.profile("kernel_args: [iommu=pt]")
    assert "does not load" not in fleet.roll_out().out


def test_a_loader_that_never_takes_the_fallback_costs_one_reboot(fleet, host):
    boot_through_grub(host, NO_GPU)
    host.run("rm /lab/loader.py")
    fleet.profile(OPTION)
    fleet.apply()

    host.reset()
    await_rest(host, 2)

    assert host.run(f"{TRACES}; cat /sys/module/amdgpu/parameters/noretry") == "-1\n"


@pytest.mark.parametrize("when", ["at first", "later"])
def test_with_reboot_manual_the_files_are_restored_and_nothing_is_rebooted(fleet, host, when):
    boot_through_grub(host, on_trial("echo 1 > /sys/module/amdgpu/parameters/noretry"))
    if when == "later":
        fleet.profile(OPTION)
        fleet.apply()
    fleet.profile(OPTION + "reboot: manual")
    fleet.apply()

    host.reset()
    await_rest(host, 1)

    assert not text_of(host, paths.MODPROBE)
    status = fleet.json("status", status=1)
    assert "This trial boot has failed" in status.out and "reboots by itself" not in status.out
    assert status.checks["the last good settings"] == "awaiting-reboot"


@pytest.mark.parametrize(("text", "count"), [("", 1), ("disk_unlock: automatic", 2)])
def test_the_unit_reboots_no_encrypted_host_without_leave(fleet, host, text, count):
    boot_through_grub(host, on_trial(NO_GPU))
    put(host, "/etc/crypttab", "root UUID=1 none luks,tpm2-device=auto\n")
    fleet.profile(OPTION + text)
    fleet.apply()

    host.reset()

    await_rest(host, count)
    assert not text_of(host, paths.MODPROBE)


def test_a_change_while_a_failed_boot_waits_for_its_reboot_is_kept(fleet, host):
    boot_through_grub(host, on_trial("echo 1 > /sys/module/amdgpu/parameters/noretry"))
    fleet.profile(OPTION)
    fleet.apply()
    host.reset()
    detach(host, "sleep 600")
    eventually(lambda: not text_of(host, paths.MODPROBE))
    fleet.profile("env: {STAGE: later}")
    fleet.apply()

    host.reset()
    await_rest(host, 2)

    assert fleet.json("status").host["state"] == "ok"


def test_a_fallback_from_an_argument_alone_rebuilds_no_image(fleet, host):
    boot_through_grub(host, on_trial(PANIC))
    fleet.profile("kernel_args: [iommu=pt]")
    fleet.apply()
    shadow(host, "unmkinitramfs", 'echo >> /lab/unpacked; exec /usr/bin/unmkinitramfs "$@"')
    image = host.run(IMAGE)

    host.reset()
    await_rest(host, 2)

    assert host.run(IMAGE) == image
    assert text_of(host, "/lab/unpacked").count("\n") <= boots(host), "only the lab's own boots unpack it"


def test_a_fallback_carries_on_past_a_failed_step_and_stays_the_default(fleet, host):
    boot_through_grub(host, on_trial(PANIC))
    fleet.profile("env: {STAGE: bad}\n" + OPTION)
    fleet.apply()
    shadow(host, "update-initramfs", "echo no room >&2; exit 1")

    host.reset()
    await_rest(host, 2)

    assert "STAGE" not in text_of(host, "/etc/environment")
    assert "could not restore /boot/initrd.img" in fleet.json("status", status=1).out
    assert "no room" in fleet.run("history").out
    host.reset()
    await_rest(host, 3)
    assert paths.FALLBACK_ARG in text_of(host, "/proc/cmdline")

    host.run("rm /usr/local/sbin/update-initramfs")
    boot_through_grub(host)
    fleet.run("rollback", "-y", "--to=0")
    host.reset()
    await_rest(host, 4)
    assert host.run(f"{TRACES}; cat /sys/module/amdgpu/parameters/noretry") == "-1\n"


@pytest.mark.parametrize("detour", ["hibernation", "offline update", "recovery entry"])
def test_what_is_no_real_boot_does_not_use_up_the_try(fleet, host, detour):
    boot_through_grub(host, f"if [ -e /lab/detour ]; then {NO_GPU}; fi")
    fleet.profile(OPTION)
    fleet.apply()
    if detour == "hibernation":
        assert host.path(f"{paths.UNITS}/hibernate.target.wants/rocmfleet-trial.service").is_symlink()
        host.run(f"grub-editenv {COUNTER} set rocmfleet_trial=tried; {TRIAL_COMMAND}")
    else:
        start = "ln -s /var /system-update" if detour == "offline update" else "echo single > /lab/cmdline"
        host.run(f"touch /lab/detour; {start}")
        host.reset()
        await_rest(host, 1)
        host.run("rm -f /lab/detour /system-update; : > /lab/cmdline")

    count = boots(host)
    host.reset()
    await_rest(host, count + 1)

    assert fleet.json("status").checks["amdgpu.noretry"] == "passed"


def test_an_update_that_never_ends_earns_only_a_few_tries(fleet, host):
    boot_through_grub(host, on_trial(NO_GPU))
    fleet.profile("kernel_args: [iommu=pt]")
    fleet.apply()
    host.run("ln -s /var /system-update")

    for count in (1, 2, 3, 4, 5, 7):
        host.reset()
        await_rest(host, count)

    assert fleet.json("status", status=1).host["state"] == "rolled-back"


def test_the_fallback_keeps_arguments_with_spaces_and_backslashes(fleet, host):
    boot_through_grub(host)
    put(host, "/lab/cmdline", r'"acpi_osi=Windows 2020" note=it\'s a\\b')
    host.reset()
    fleet.profile(OPTION)

    fleet.apply()

    assert r"""'acpi_osi=Windows 2020' 'note=it'\''s' 'a\b' """ in text_of(host, paths.GRUB_CUSTOM)


def test_where_grub_cannot_write_to_boot_it_counts_on_the_efi_partition(fleet, host):
    boot_through_grub(host)
    on_lvm = "case $1$2 in *uuid*) echo 1;; *=fs/boot/efi*) echo fat;; *abstraction/boot/efi*) ;; *abstraction*) echo lvm;; esac"
    shadow(host, "grub-probe", on_lvm)
    fleet.profile(OPTION)
    assert "No trial boot is possible here, as GRUB cannot write to /boot on lvm" in fleet.run("plan").out
    host.run("mkdir -p /boot/efi/EFI")

    fleet.apply()

    assert "armed" in text_of(host, "/boot/efi/EFI/rocmfleet.env")
    host.reset()
    await_rest(host, 1)
    assert host.run(f"{TRACES}; ls /boot/efi/EFI") == ""


@pytest.mark.parametrize("hardware", ["true", NO_GPU + " /sys/bus/pci/devices"])
def test_a_roll_out_says_why_a_trial_failed_and_claims_no_more(fleet, host, hardware):
    boot_through_grub(host, f"{on_trial(PANIC)}\n{hardware}")
    fleet.profile(OPTION)

    result = fleet.roll_out("--gpu-timeout=1s", status=1)

    assert result.host["state"] == "rolled-back"
    assert "its trial boot failed" in result.out and "passes its checks" not in result.out


def test_status_during_a_try_does_not_blame_the_profile(fleet, host):
    boot_through_grub(host, NO_GPU + " /sys/bus/pci/devices")
    fleet.enlist([host], trial_timeout=600)
    fleet.profile(OPTION)
    fleet.apply()
    before = boot_id(host)

    host.reset()

    said = fleet.json("status", status=1).out
    assert boot_id(host) != before and "This is a trial boot" in said and "Correct `gpu`" not in said
