"""Kernels that a package manager brings: `status` tells of them, and a roll-out takes them with care."""

import pytest

from rocmfleet.host import paths
from tests.support.acts import OPTION, boot_id, detach, having, put, text_of
from tests.support.fleet import shadow
from tests.support.platforms import (
    NEW_KERNEL,
    add_kernel,
    await_rest,
    boot_through_grub,
    boots,
    remove_kernel,
    running_kernel,
)

ANY = "[rdna2, rdna3]"
ON_NEW_KERNEL = f"if grep -q {NEW_KERNEL} /proc/sys/kernel/osrelease; then {{}}; fi"
LOSES_THE_GPU = ON_NEW_KERNEL.format("rm -r /sys/devices/virtual/kfd")
PANICS = ON_NEW_KERNEL.format("kill -HUP 1; sleep 5")
FAILS_ON_IT = f"checks: {{commands: {{smoke: '! grep -q {NEW_KERNEL} /proc/sys/kernel/osrelease'}}}}\n"


def with_grub(fleet, hosts, hardware=""):
    fleet.enlist(hosts, trial_timeout=2)
    for host in hosts:
        boot_through_grub(host, hardware)
    return running_kernel(hosts[0])


def test_status_tells_of_a_waiting_kernel_and_a_roll_out_takes_it(fleet, start):
    hosts = start("gfx1031", "gfx1031")
    with_grub(fleet, hosts)
    fleet.profile("env: {STAGE: '1'}")
    fleet.roll_out()
    for host in hosts:
        add_kernel(host)

    status = fleet.json("status", status=3)
    assert set(status.states.values()) == {"reboot-pending"} and f"{NEW_KERNEL} boots next" in status.out
    fleet.assert_converged()
    fleet.profile(gpu="gfx90a")
    assert f"{NEW_KERNEL} boots next" in fleet.run("status", status=1).out, "also on a host that is refused"
    fleet.profile("env: {STAGE: '1'}")
    waves = fleet.run("rollout", "--dry", status=3).out
    assert "Canaries\n  ws001: apply, reboot, verify\nWave 1\n  ws002" in waves

    fleet.roll_out()

    assert [running_kernel(host) for host in hosts] == [NEW_KERNEL] * 2
    assert f"confirmed by a boot of {NEW_KERNEL}" in fleet.run("history").out
    fleet.json("status")


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        ("rm -r /lib/modules/$new/kernel; depmod $new", "has no amdgpu"),
        ("truncate -s 5000 /boot/initrd.img-$new", "missing or damaged"),
        ("rm /boot/initrd.img-$new", "missing or damaged"),
        (
            "cd /lib/modules/$old; mkdir updates; cp kernel/*/*/*/*/amdgpu/* updates; depmod $old",
            "no DKMS build",
        ),
    ],
)
def test_status_fails_when_the_next_kernel_would_not_bring_the_gpu_up(fleet, host, damage, said):
    fleet.profile("env: {STAGE: '1'}")
    add_kernel(host)
    host.run(f"old={running_kernel(host)} new={NEW_KERNEL}; {damage}")
    before = boot_id(host)

    status = fleet.json("status", status=1)

    assert (status.host["state"], status.checks["next boot"]) == ("failed", "failed") and said in status.out
    assert said in fleet.run("plan").out
    fleet.roll_out(status=1)
    assert boot_id(host) == before and having([host], "STAGE")


@pytest.mark.parametrize("damage", ["rm", "truncate -s 0"])
def test_status_fails_when_the_menu_starts_a_kernel_that_is_gone(fleet, host, damage):
    with_grub(fleet, [host])
    add_kernel(host)
    host.run(f"{damage} /boot/vmlinuz-{NEW_KERNEL}")
    fleet.profile()
    assert f"starts the kernel {NEW_KERNEL}, whose file" in fleet.json("status", status=1).out


def test_an_image_that_is_newer_than_the_boot_is_unpacked_once_and_stays_the_hosts_own(fleet, host):
    host.run("touch /boot/initrd.img-*")
    shadow(host, "unmkinitramfs", 'echo >> /run/unpacked; exec /usr/bin/unmkinitramfs "$@"')
    fleet.profile("env: {STAGE: '1'}")

    fleet.apply()
    fleet.json("status")

    assert text_of(host, "/run/unpacked") == "\n"
    host.run("truncate -s 5000 /boot/initrd.img-*")
    assert fleet.json("status", status=1).targets == []


def test_status_sees_damage_to_the_running_kernels_image(fleet, host):
    fleet.profile()
    shadow(host, "unmkinitramfs", 'touch /run/unpacked; exec /usr/bin/unmkinitramfs "$@"')
    fleet.json("status")
    assert not host.path("/run/unpacked").exists(), "the image that it booted from is not unpacked"

    host.run("truncate -s 5000 /boot/initrd.img-*")

    assert fleet.json("status", status=1).checks["next boot"] == "failed"


@pytest.mark.parametrize(
    ("hardware", "checks"),
    [(LOSES_THE_GPU, ""), (PANICS, ""), ("", FAILS_ON_IT)],
    ids=["no GPU", "panic", "a check"],
)
def test_a_bad_kernel_costs_one_host_a_try_and_that_host_stays_on_the_good_one(
    fleet, start, hardware, checks
):
    canary, other = hosts = start("gfx1031", "gfx1100")
    good = with_grub(fleet, hosts, hardware)
    fleet.profile("env: {STAGE: '1'}\n" + checks, gpu=ANY)
    fleet.roll_out()
    for host in hosts:
        add_kernel(host)

    first = fleet.roll_out(status=1)

    assert first.states["ws001"] == "rolled-back" and f"kernel {NEW_KERNEL}" in first.out
    assert (running_kernel(canary), boots(canary)) == (good, 2) and having([canary], "STAGE")
    fleet.roll_out(status=1)
    fleet.profile("env: {STAGE: '2'}\n" + checks, gpu=ANY)
    for _ in range(2):
        assert (
            f"ws001 failed with the kernel {NEW_KERNEL}" in fleet.roll_out("--max-failures=9", status=3).out
        )
    assert boots(other) == 0 and "STAGE=2" in text_of(other, "/etc/environment")
    canary.reset()
    await_rest(canary, 3)
    assert running_kernel(canary) == good
    assert f"The host stays on {good}" in fleet.json("status", "--limit=ws001").out


@pytest.mark.parametrize("argument", ["iommu=pt", "iommu=off"], ids=["harmless", "bad too"])
def test_a_change_that_came_with_a_bad_kernel_gets_one_try_alone(fleet, host, argument):
    loses_it_too = "if grep -q iommu=off /proc/cmdline; then rm -rf /sys/devices/virtual/kfd; fi"
    good = with_grub(fleet, [host], f"{LOSES_THE_GPU}\n{loses_it_too}")
    add_kernel(host)
    fleet.profile(f"kernel_args: [{argument}]")
    assert f"the trial boot of the kernel {NEW_KERNEL} failed" in fleet.roll_out(status=1).out

    for _ in range(2):
        said = fleet.roll_out(status=0 if argument == "iommu=pt" else 1).out
        assert "is blamed" not in said and "It went back, as" not in said

    assert (running_kernel(host), boots(host)) == (good, 3 if argument == "iommu=pt" else 4)
    assert (argument in text_of(host, "/proc/cmdline")) == (argument == "iommu=pt")


@pytest.fixture
def parked(fleet, host):
    """A harmless change met a bad kernel in a reboot by hand. This is the good kernel's version."""
    good = with_grub(fleet, [host], LOSES_THE_GPU)
    fleet.profile(OPTION)
    fleet.apply()
    add_kernel(host)
    host.reset()
    await_rest(host, 2)
    return good


def test_a_bad_kernel_is_not_blamed_on_the_profile_which_then_gets_a_try_of_its_own(fleet, host, parked):
    status = fleet.json("status", status=3)
    assert status.host["state"] == "changes-pending" and f"The kernel {NEW_KERNEL} is first" in status.out
    assert NEW_KERNEL in fleet.run("history").out
    assert "zz-rocmfleet" not in host.run("for image in /boot/initrd.img-*; do lsinitramfs $image; done")

    assert fleet.roll_out().checks["amdgpu.noretry"] == "passed"

    host.reset()
    await_rest(host, 4)
    assert running_kernel(host) == parked
    assert "noretry" not in text_of(host, "/proc/cmdline") and fleet.json("status").host["state"] == "ok"


def test_a_host_that_stays_on_the_good_kernel_follows_that_kernels_own_entry(fleet, host, parked):
    fleet.profile()
    assert fleet.json("status").host["state"] == "ok"

    put(host, "/etc/default/grub.d/own.cfg", "GRUB_CMDLINE_LINUX_DEFAULT=nosmt\n")
    host.run("update-grub")

    assert fleet.json("status", status=3).targets[0] == "trial boot"
    for count in (3, 4, 5):
        host.reset()
        await_rest(host, count)
    assert running_kernel(host) == parked and f"nosmt {paths.FALLBACK_ARG}" in text_of(host, "/proc/cmdline")
    fleet.json("status")


def test_no_reboot_into_a_fallback_whose_kernel_has_been_uninstalled(fleet, host, parked):
    add_kernel(host, "6.50.0-lab")
    remove_kernel(host, parked)

    status = fleet.json("status", status=1)

    assert f"its kernel {parked} has been uninstalled" in status.out and "boots that kernel" not in status.out
    assert fleet.roll_out("--reboot-timeout=20s", status=1).host["state"] == "refused"
    assert boots(host) == 2


@pytest.mark.parametrize("way_on", ["uninstall it", "a newer one", "a newer one, rolled out", "retry"])
def test_the_way_back_ends_with_its_reason(fleet, host, parked, way_on):
    expected = {"uninstall it": parked, "retry": NEW_KERNEL}.get(way_on, "6.100.0-lab")
    if way_on == "uninstall it":
        remove_kernel(host)
    elif way_on != "retry":
        add_kernel(host, expected)

    if way_on == "retry":
        boot_through_grub(host)
        fleet.roll_out("--retry")
    elif way_on == "a newer one, rolled out":
        fleet.roll_out()
    else:
        for count in (3, 4):
            host.reset()
            await_rest(host, count)

    assert running_kernel(host) == expected
    assert not text_of(host, f"{paths.GRUB_CUSTOM} {paths.TRIAL_UNIT}")
    assert "is first in the boot menu" not in fleet.json("status", status=None).out


def test_without_a_trial_a_host_that_fails_with_a_kernel_is_said_to_keep_it(fleet, start):
    hosts = start("gfx1031", "gfx1031")
    fleet.profile(FAILS_ON_IT)
    for host in hosts:
        add_kernel(host)

    for _ in range(2):
        assert "cannot be kept on" in fleet.roll_out(status=1).out

    assert [running_kernel(host) == NEW_KERNEL for host in hosts] == [True, False]


def test_a_busy_host_takes_a_change_that_needs_no_reboot_while_its_kernel_waits(fleet, start):
    hosts = start("gfx1031", "gfx1031")
    for host in hosts:
        add_kernel(host)
    jobs = [detach(host, "exec sleep 600") for host in hosts]
    fleet.profile("env: {STAGE: '1'}")

    result = fleet.roll_out(status=3)

    assert len(having(hosts, "STAGE")) == 2 and set(result.states.values()) == {"deferred"}
    assert f"the kernel {NEW_KERNEL} waits for a reboot, and student1 is running sleep" in result.out
    for host, job in zip(hosts, jobs, strict=True):
        host.run(f"kill {job}")
    fleet.roll_out()
    assert [running_kernel(host) for host in hosts] == [NEW_KERNEL] * 2


def test_a_driver_that_is_built_in_takes_arguments_and_no_options(fleet, host):
    host.run("""
        kernel=$(ls /lib/modules); cd /lib/modules/$kernel; rm kernel/drivers/gpu/drm/amd/amdgpu/amdgpu.ko*
        echo kernel/drivers/gpu/drm/amd/amdgpu/amdgpu.ko >> modules.builtin
        printf 'amdgpu.parmtype=noretry:int\\0' >> modules.builtin.modinfo; depmod $kernel""")
    fleet.profile()
    fleet.json("status")

    fleet.profile(OPTION)

    assert "as `amdgpu.NAME=VALUE`" in fleet.json("plan", status=1).out


def test_an_option_for_a_kernel_without_amdgpu_blames_the_kernel(fleet, host):
    add_kernel(host, driver=False)
    fleet.profile(OPTION)
    said = fleet.json("plan", status=1).out
    assert "Uninstall that kernel" in said and "Check its name" not in said


def test_a_hook_never_gets_an_image_before_it_is_checked(fleet, host):
    put(host, "/etc/initramfs/post-update.d/copy", '#!/bin/sh\necho "$2" >> /run/hooked\n', "755")
    fleet.profile(OPTION)
    fleet.apply()
    assert text_of(host, "/run/hooked") == host.run("ls /boot/initrd.img-*")


def test_dracut_under_debians_names_is_not_taken_for_initramfs_tools(fleet, host):
    put(
        host,
        "/etc/dracut.conf.d/lab.conf",
        'hostonly=no\ndo_strip=no\ncompress="zstd -1"\ndracutmodules="base"\n',
    )
    host.run("rm /usr/sbin/update-initramfs")
    fleet.profile(OPTION)

    fleet.apply()

    assert "zz-rocmfleet.conf" in host.run("lsinitrd /boot/initrd.img-*")


def test_an_image_under_the_name_that_suse_uses_is_refused(fleet, host):
    host.run("kernel=$(ls /lib/modules); mv /boot/initrd.img-$kernel /boot/initrd-$kernel")
    before = host.run("ls /boot")
    fleet.profile(OPTION)

    assert "layout of /boot" in fleet.apply(status=1).out
    assert host.run("ls /boot") == before and not text_of(host, paths.MODPROBE)
