"""Trial boots for real: UEFI with Secure Boot, GRUB, systemd-boot, systemd and the real amdgpu module."""

import random
import time

import pytest

from lab import machines
from rocmfleet.host import paths
from tests.support import archives
from tests.support.fleet import eventually, fingerprint

pytestmark = [pytest.mark.slow, pytest.mark.timeout(7200)]
NORETRY = "cat /sys/module/amdgpu/parameters/noretry"
OPTION = "module_options: {amdgpu: {noretry: 0}}\n"
SETTINGS = OPTION + "kernel_args: [iommu=pt]\n"
PANICS = "kernel_args: [init=/bin/false]\naccept_risk: [init]\n"
LOADER = "/boot/grub/*.cfg /boot/efi/EFI /boot/efi/loader /etc/default /etc/kernel /etc/modprobe.d /etc/systemd/system"
USE_DRACUT = """
cat > /etc/dracut.conf.d/lab.conf <<END
hostonly=no
compress="zstd -1"
do_strip=no
dracutmodules="base rootfs-block udev-rules kernel-modules fs-lib"
drivers="virtio_pci virtio_blk ext4"
force_drivers+=" amdgpu "
END
kernel=$(uname -r)
dracut --quiet /boot/initramfs-$kernel.img $kernel && rm /boot/initrd.img-$kernel
update-grub
"""
# Where the real module puts its topology, so that the machine's made-up GPU can go over it.
WORKING_MODULE = (
    "extern struct class *class_create(const char *); struct device; "
    "extern struct device *device_create(const struct class *, struct device *, dev_t, void *, const char *, ...); "
    'static int __init start(void) { void *kfd = device_create(class_create("kfd"), 0, 240 << 20, 0, "kfd"); '
    'return !kobject_create_and_add("nodes", kobject_create_and_add("topology", kfd)); } module_init(start); '
    'MODULE_DESCRIPTION("patched");'
)


def loader_files(vm):
    """systemd-boot renews its random seed at each boot."""
    vm.run("mkdir -p /boot/efi/loader")
    lines = fingerprint(vm, LOADER) | set(vm.run("ls /boot /boot/efi").split())
    return {line for line in lines if "random-seed" not in line}


@pytest.mark.parametrize(
    ("kind", "setup"),
    [
        (machines.UEFI, "true"),
        (machines.UEFI, USE_DRACUT),
        (machines.BIOS, "echo amdgpu >> /etc/initramfs-tools/modules"),
        (machines.SYSTEMD_BOOT, "true"),
    ],
    ids=["UEFI", "dracut, amdgpu in the image", "BIOS, amdgpu in the image", "systemd-boot"],
)
def test_an_option_and_an_argument_are_live_after_the_reboot(boot, kind, setup):
    vm, fleet = boot(kind)
    vm.run(setup)
    fleet.profile(SETTINGS)

    fleet.roll_out("--wait=2m")

    assert vm.run(NORETRY) == "0\n"
    assert "iommu=pt" in vm.run("cat /proc/cmdline")
    assert "confirmed by a boot" in fleet.run("history").out
    menus = "/boot/grub/*.cfg /boot/efi/loader/entries/* /etc/kernel/cmdline /sys/firmware/efi/efivars/LoaderEntryD*"
    leftovers = vm.run(f"ls /boot /boot/grub /boot/efi; cat {menus} 2>/dev/null | tr -d '\\0'")
    assert not any(word in leftovers for word in ("rocmfleet-", "rocmfleet_", "\ncustom.cfg", "panic="))
    assert fleet.json("status").host["state"] == "ok"


@pytest.mark.parametrize(
    "kind",
    [machines.UEFI, machines.BOOT_ON_LVM, machines.SYSTEMD_BOOT],
    ids=["UEFI", "XFS on LVM", "systemd-boot"],
)
def test_a_kernel_that_panics_falls_back_whoever_starts_the_boot(boot, kind):
    vm, fleet = boot(kind)
    found = loader_files(vm)
    fleet.profile(OPTION + "env: {STAGE: bad}\n" + PANICS)
    assert "No trial boot" not in fleet.pyinfra("-y").text

    vm.power_off()
    vm.power_on()
    vm.await_verdict()

    assert vm.console.count("Kernel panic") in (1, 2), "one panic prints its reason twice"
    assert vm.run(NORETRY) == "-1\n"
    assert "STAGE" not in vm.run("cat /etc/environment")
    status = fleet.json("status", status=1)
    assert status.host["state"] == "rolled-back" and "trial boot failed" in status.out
    vm.reboot()
    assert vm.run(NORETRY) == "-1\n"
    assert not {"rocmfleet.fallback=1", "panic=10", "init=/bin/false"} & set(
        vm.run("cat /proc/cmdline").split()
    )
    if kind is machines.SYSTEMD_BOOT:  # kernel-install has written the entry anew.
        found, now = (
            {line for line in lines if "entries/" not in line} for lines in (found, loader_files(vm))
        )
        assert now == found
    else:
        assert loader_files(vm) == found


def test_a_boot_without_sshd_falls_back_with_the_arguments_that_it_had(boot):
    vm, fleet = boot(machines.UEFI)
    vm.run(
        """echo 'GRUB_CMDLINE_LINUX_DEFAULT="acpi_osi=\\"Windows 2020\\""' > /etc/default/grub.d/own.cfg; update-grub"""
    )
    vm.reboot()
    found, boots = loader_files(vm), vm.boots
    fleet.profile("kernel_args: [systemd.mask=ssh.service]")

    result = fleet.roll_out("--wait=2m", status=1)

    assert result.host["state"] == "rolled-back" and "sshd was not listening" in result.out
    assert vm.boots == boots + 2
    assert '"acpi_osi=Windows 2020" rocmfleet.fallback=1' in vm.run("cat /proc/cmdline")
    assert loader_files(vm) == found


def test_an_offline_update_does_not_use_up_the_try(boot):
    vm, fleet = boot(machines.UEFI)
    fleet.profile("kernel_args: [iommu=pt]")
    fleet.apply()

    vm.run("ln -s /var/lib /system-update")
    vm.reboot()

    assert vm.boots == 3
    assert fleet.json("status").checks["iommu=pt"] == "passed"


def test_hibernation_does_not_use_up_the_try(boot):
    """Secure Boot forbids hibernation."""
    vm, fleet = boot(machines.BIOS)
    swap = machines.SPARE_PARTITION
    vm.run(f"""
        mkswap -q {swap} && swapon {swap} && echo 'GRUB_CMDLINE_LINUX_DEFAULT=resume={swap}' > /etc/default/grub.d/own.cfg
        cat /sys/class/block/vda3/dev > /sys/power/resume; echo shutdown > /sys/power/disk""")
    fleet.profile("kernel_args: [iommu=pt]")
    fleet.apply()
    asleep = vm.run("cat /proc/sys/kernel/random/boot_id")

    vm.attempt("systemctl hibernate")
    eventually(lambda: vm.boots == 2, 600)

    vm.wait(f"grep -q armed {paths.FALLBACK}/counter")
    assert vm.run("cat /proc/sys/kernel/random/boot_id") == asleep
    vm.reboot()
    assert fleet.json("status").checks["iommu=pt"] == "passed"


def test_a_dkms_module_under_secure_boot_is_refused_without_an_enrolled_key(boot):
    vm, fleet = boot(machines.UEFI)
    fleet.profile(archives.driver(fleet))

    result = fleet.roll_out(status=1)

    assert result.host["state"] == "refused" and "mokutil --import /var/lib/dkms/mok.pub" in result.out
    assert vm.boots == 1 and vm.run("dkms status") == ""


def test_with_an_enrolled_key_a_module_loads_and_one_that_panics_falls_back_to_it(boot):
    vm, fleet = boot(machines.ENROLLED_KEY)
    fleet.profile(archives.driver(fleet, WORKING_MODULE))
    fleet.roll_out("--wait=2m")
    assert vm.run("cat /sys/module/amdgpu/taint; mokutil --sb-state") == "O\nSecureBoot enabled\n"
    fleet.profile(
        archives.driver(fleet, 'static int __init start(void) { panic("lab"); } module_init(start);')
    )

    result = fleet.roll_out("--wait=2m", status=1)

    assert result.host["state"] == "rolled-back", result.text
    assert vm.run("modinfo -F description amdgpu; cat /sys/module/amdgpu/initstate") == "patched\nlive\n"


def test_a_luks_root_is_rebooted_only_with_leave(boot):
    vm, fleet = boot(machines.LUKS_ROOT)
    fleet.profile("kernel_args: [iommu=pt]")
    assert "system needs a passphrase at boot" in fleet.roll_out(status=3).out
    assert vm.boots == 1

    fleet.profile("kernel_args: [iommu=pt]\ndisk_unlock: automatic")

    assert fleet.roll_out("--wait=2m").checks["iommu=pt"] == "passed"


def test_a_real_kernel_upgrade_is_held_and_then_rolled_out(boot):
    vm, fleet = boot(machines.UEFI)
    old, upgrade = vm.run("uname -r"), "apt-get install -y /lab/newer-kernel/*.deb"
    fleet.profile("hold: [kernel]")
    fleet.apply()
    assert b"Held packages were changed" in vm.attempt(upgrade).stderr
    fleet.profile("env: {STAGE: '1'}")
    fleet.apply()
    vm.run(upgrade)
    assert fleet.json("status", status=3).checks["kernel"] == "awaiting-reboot"

    fleet.roll_out("--wait=2m")

    new = vm.run("uname -r")
    assert new != old and f"confirmed by a boot of {new.strip()}" in fleet.run("history").out
    assert fleet.json("status").host["kernel"] == new.strip()


@pytest.mark.parametrize("kind", [machines.UEFI, machines.SYSTEMD_BOOT], ids=["GRUB", "systemd-boot"])
def test_a_kernel_without_amdgpu_is_blamed_and_the_host_stays_on_the_good_one(boot, kind):
    vm, fleet = boot(kind)
    good = vm.run("uname -r")
    fleet.profile("kernel_args: [nowatchdog]")
    fleet.apply()
    vm.run("dpkg --install /lab/cloud-kernel/*.deb")
    assert "cloud-amd64, which boots next, has no amdgpu" in fleet.json("status", status=1).out
    if kind is machines.SYSTEMD_BOOT:  # Its one-shot entry is the old kernel's until a change renews it.
        fleet.profile("kernel_args: [nowatchdog, nosoftlockup]")
        fleet.apply()

    vm.attempt("reboot")
    vm.wait(f"grep -q {paths.FALLBACK_ARG} /proc/cmdline")
    vm.await_verdict()

    status = fleet.json("status", status=3)
    assert status.host["state"] == "changes-pending" and f"The host stays on {good.strip()}" in status.out
    assert fleet.roll_out("--wait=2m").checks["nowatchdog"] == "passed"
    vm.reboot()
    assert vm.run("uname -r") == good and fleet.json("status").host["state"] == "ok"


@pytest.mark.parametrize("seed", range(4))
def test_a_power_cut_during_an_apply_leaves_a_host_that_boots_and_can_be_finished(boot, seed):
    vm, fleet = boot(machines.SYSTEMD_BOOT if seed == 3 else machines.UEFI)
    fleet.profile(SETTINGS + "env: {STAGE: '1'}")
    # Each cut comes a seeded while after a sign of progress: the trial, the login files, or the new image.
    sign = [paths.FALLBACK, paths.SHELL, "/boot/.rocmfleet-*", "/boot/.rocmfleet-*"][seed]
    vm.run(
        f"setsid sh -c 'until ls -d {sign}; do sleep 0.2; done; echo lab-sign > /dev/console' >/dev/null 2>&1 &"
    )
    with fleet.start("apply", "-y") as run:
        eventually(lambda: "lab-sign" in vm.console, 600)
        time.sleep(random.Random(seed).uniform(0, [4, 4, 20, 30][seed]))
        assert run.poll() is None
        vm.power_off()
        run.kill()

    vm.power_on()
    vm.await_verdict()

    is_whole = vm.run(NORETRY) == "0\n" and "iommu=pt" in vm.run("cat /proc/cmdline")
    state = fleet.json("status", status=None).host["state"]
    assert state in ("changes-pending", "rolled-back") or (state == "ok" and is_whole)
    fleet.roll_out("--retry", "--wait=2m")
    assert vm.run(NORETRY) == "0\n"
