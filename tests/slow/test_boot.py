"""Real boots: QEMU, GRUB, systemd and the real amdgpu module."""

import pytest

from lab import vm as machines
from tests.support import archives
from tests.support.fleet import Fleet, fingerprint

pytestmark = [pytest.mark.slow, pytest.mark.timeout(7200)]
LONG = 2400
NORETRY = "cat /sys/module/amdgpu/parameters/noretry"
SETTINGS = "module_options: {amdgpu: {noretry: 0}}\nkernel_args: [iommu=pt]\n"
LOADER = "/boot/grub /etc/default /etc/systemd/system"
USE_DRACUT = """
cat > /etc/dracut.conf.d/lab.conf <<END
hostonly=no
compress="zstd -1"
do_strip=no
dracutmodules="base rootfs-block udev-rules kernel-modules fs-lib"
drivers="virtio_pci virtio_blk ext4"
{}
END
kernel=$(uname -r)
dracut --quiet /boot/initramfs-$kernel.img $kernel && rm /boot/initrd.img-$kernel
update-grub
"""
GENERATORS = {
    "initramfs-tools, amdgpu on the root disk": "",
    "initramfs-tools, amdgpu in the image": "echo amdgpu >> /etc/initramfs-tools/modules",
    "dracut, amdgpu on the root disk": USE_DRACUT.format(""),
    "dracut, amdgpu in the image": USE_DRACUT.format('force_drivers+=" amdgpu "'),
}


@pytest.fixture
def vm(tmp_path):
    machine = machines.boot(tmp_path)
    yield machine
    machine.stop()


@pytest.fixture
def fleet(vm, tmp_path):
    made = Fleet(tmp_path / "fleet", vm.ssh_config)
    made.enlist(["vm"], trial_timeout=90)
    return made


def roll_out(fleet, **options):
    return fleet.json("rollout", "-y", "--wait=2m", seconds=LONG, **options)


@pytest.mark.parametrize("generator", GENERATORS)
def test_an_option_and_an_argument_are_live_after_the_reboot(vm, fleet, generator):
    vm.run(GENERATORS[generator])
    fleet.profile(SETTINGS)

    result = roll_out(fleet)

    assert result.host["state"] == "ok"
    assert vm.run(NORETRY) == "0\n"
    assert "iommu=pt" in vm.run("cat /proc/cmdline")
    assert ("amdgpu" in vm.run("lsinitramfs /boot/init*")) == ("in the image" in generator)
    assert "confirmed by a boot" in fleet.run("history").out
    leftovers = vm.run("ls /boot /boot/grub; grub-editenv list; cat /boot/grub/grub.cfg")
    assert not any(word in leftovers for word in ("rocmfleet-", "rocmfleet_", "\ncustom.cfg", "panic="))
    fleet.assert_converged()


def test_a_kernel_that_panics_falls_back_whoever_starts_the_boot(vm, fleet):
    fleet.profile("module_options: {amdgpu: {noretry: 1}}\nenv: {STAGE: good}")
    roll_out(fleet)
    loader = fingerprint(vm, LOADER)
    fleet.profile(
        "module_options: {amdgpu: {noretry: 0}}\nenv: {STAGE: bad}\nkernel_args: [init=/bin/false]\naccept_risk: [init]"
    )
    fleet.pyinfra("-y", seconds=LONG)
    # A kernel upgrade writes the menu and the images anew.
    vm.run("update-grub")

    vm.reboot()

    assert "Kernel panic" in (vm.folder / "console").read_text(errors="replace")
    assert vm.run(NORETRY) == "1\n"
    assert "STAGE=good" in vm.run("cat /etc/environment")
    assert fingerprint(vm, LOADER) == loader
    status = fleet.json("status", status=1)
    assert status.host["state"] == "rolled-back"
    assert "trial boot failed" in status.out
    vm.reboot()
    assert vm.run(NORETRY) == "1\n"
    assert "rocmfleet" not in vm.run("cat /proc/cmdline")


def test_a_boot_without_sshd_falls_back(vm, fleet):
    found = fingerprint(vm, "/boot/grub /etc/default /etc/modprobe.d /etc/systemd/system")
    fleet.profile("module_options: {amdgpu: {noretry: 0}}\nkernel_args: [systemd.mask=ssh.service]")

    result = roll_out(fleet, status=1)

    assert result.host["state"] == "rolled-back"
    assert "sshd was not listening" in result.out
    assert vm.run(NORETRY) == "-1\n"
    assert fingerprint(vm, "/boot/grub /etc/default /etc/modprobe.d /etc/systemd/system") == found


def test_a_module_that_panics_falls_back_to_the_stock_one(vm, fleet):
    crash = 'static int __init start(void) { panic("lab"); } module_init(start);'
    fleet.profile(archives.driver(fleet, crash))
    assert "that the kernel ships" in fleet.run("plan").out

    result = roll_out(fleet, status=1)

    assert result.host["state"] == "rolled-back", result.text

    assert "/kernel/drivers/" in vm.run("modinfo -n amdgpu")
    assert vm.run("cat /sys/module/amdgpu/parameters/cwsr_enable") == "1\n"


def test_a_users_own_unit_defers_a_reboot_and_their_systemd_does_not(vm, fleet):
    as_user = "setpriv --reuid=1001 env XDG_RUNTIME_DIR=/run/user/1001"
    fleet.profile("kernel_args: [iommu=pt]")
    vm.run(f"systemctl start user@1001; {as_user} systemd-run --user --unit=training sleep 1h")
    assert "is running sleep" in fleet.json("rollout", "--dry", status=3).out

    vm.run(f"{as_user} systemctl --user stop training; pgrep -u 1001 systemd")
    assert "apply, reboot, verify" in fleet.json("rollout", "--dry", status=3).out


def test_services_inhibitors_and_removal(vm, fleet):
    value = '50% of "it" `now`'
    vm.run("""
        printf '[Service]\\nExecStart=/bin/sleep infinity\\n' > /etc/systemd/system/ollama.service
        systemctl start ollama
        systemd-run --unit=job systemd-inhibit --what=shutdown --who=trainer --why=training sleep 1h""")
    found = fingerprint(vm, "/etc /opt /boot/grub")
    started = vm.run("systemctl show -p MainPID ollama")
    fleet.profile(f"services: [ollama]\nenv: {{ODD: '{value}'}}\nfixes: [gfx-override]")

    assert fleet.apply().checks["ollama.service"] == "awaiting-reboot"
    assert vm.run("systemctl show -p MainPID ollama") == started
    vm.run("systemctl restart ollama")
    assert f"ODD={value}\0" in vm.run("cat /proc/$(systemctl show -p MainPID --value ollama)/environ")
    assert fleet.json("verify").checks["ollama.service"] == "passed"
    vm.run("""
        systemctl start user@1001
        setpriv --reuid=1001 env XDG_RUNTIME_DIR=/run/user/1001 systemd-run --user sh -c 'printenv ODD > /tmp/odd'""")
    vm.wait("test -s /tmp/odd", 60)
    assert vm.run("cat /tmp/odd; systemctl stop user@1001") == value + "\n"

    fleet.profile("kernel_args: [iommu=pt]")
    deferred = fleet.json("rollout", "-y", status=3)
    assert deferred.host["state"] == "deferred"
    assert "Deferred: shutdown is inhibited by trainer (training)." in deferred.out

    fleet.apply(seconds=LONG)
    fleet.run("remove", "-y", seconds=LONG)
    vm.run("systemctl stop job")
    vm.reboot()
    assert fingerprint(vm, "/etc /opt /boot/grub") == found
