"""DKMS on hosts with several kernels, and when it fails. Each of these builds a module."""

import pytest

from tests.support import archives
from tests.support.acts import put, text_of
from tests.support.archives import packaged_driver
from tests.support.fleet import eventually, shadow
from tests.support.platforms import (
    GLOBAL,
    NEW_KERNEL,
    ROCKY_REPOSITORY,
    add_kernel,
    await_rest,
    boot_through_grub,
    running_kernel,
    set_variable,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def host(mirrored):
    return mirrored


def description(host, kernel):
    return host.run(f"modinfo -k {kernel} -F description amdgpu").strip()


def test_amdgpu_dkms_needs_only_the_kernel_that_boots_next(fleet, host):
    running = running_kernel(host)
    add_kernel(host, "5.1.0-lab")
    fleet.profile(packaged_driver("6.2.4"))
    fleet.apply()
    assert (description(host, running), description(host, "5.1.0-lab")) == ("packaged", "AMD GPU")

    add_kernel(host, headers=True)
    assert "no DKMS build" in fleet.json("status", status=1).out
    fleet.apply()

    assert description(host, NEW_KERNEL) == "packaged"
    fleet.assert_converged()


def test_the_way_back_from_a_patched_module_with_dkms_2_8_7_and_a_kernel_without_amdgpu(fleet, host):
    # That release's do_uninstall ends in a test that is false.
    shadow(host, "dkms", '/usr/sbin/dkms "$@" && [ $1 != uninstall ]')
    fleet.profile(archives.driver(fleet))
    fleet.apply()
    add_kernel(host, "5.1.0-cloud", driver=False)
    fleet.assert_converged()

    fleet.run("rollback", "-y")

    assert description(host, running_kernel(host)) == "AMD GPU"


def test_a_fallback_ends_with_a_driver_although_dkms_fails(fleet, host):
    boot_through_grub(
        host, "grep -q panic=10 /proc/cmdline && kill -HUP 1 && sleep 5\nrm -rf /sys/module/amdgpu"
    )
    fleet.profile(archives.driver(fleet) + "env: {STAGE: bad}")
    fleet.apply()
    shadow(host, "dkms", "exit 1")
    loading = "modinfo -k $(ls /lib/modules) -F description amdgpu > /lab/loaded"
    shadow(host, "modprobe", f'[ "$*" = amdgpu ] || exec /usr/sbin/modprobe "$@"; {loading}')

    host.reset()
    await_rest(host, 2)

    assert eventually(lambda: text_of(host, "/lab/loaded")) == "AMD GPU\n"
    assert "STAGE" not in text_of(host, "/etc/environment")
    host.run("rm /usr/local/sbin/dkms")
    fleet.run("rollback", "-y", "--to=0")
    assert "/kernel/drivers/" in host.run(f"modinfo -k {running_kernel(host)} -n amdgpu")


def test_kernel_devel_converges_and_is_removed_after_a_kernel_update(fleet, rocky):
    add_kernel(rocky, "6.99.0-1.x86_64")
    fleet.profile(archives.driver(fleet))

    fleet.apply()

    fleet.assert_converged()
    put(rocky, "/etc/yum.repos.d/updates.repo", ROCKY_REPOSITORY.format("rocky-updates"))
    assert rocky.run("dnf -qy upgrade kernel-devel >/dev/null 2>&1; rpm -q kernel-devel").count("\n") == 2
    fleet.run("remove", "-y")
    assert rocky.run("rpm -qa kernel-devel dkms") == ""


def test_the_secure_boot_hint_makes_the_key_that_dkms_signs_with(fleet, host):
    set_variable(host, "SecureBoot", b"\1", GLOBAL)
    host.run("rm -rf /var/lib/dkms/mok.*")
    shadow(
        host,
        "mokutil",
        'if [ $1 = --import ]; then cp $2 /run/mok; else cmp $2 /run/mok && echo "$2 is already enrolled"; fi',
    )
    fleet.profile(archives.driver(fleet))

    (refusal,) = [one for one in fleet.apply(status=1).host["findings"] if one["level"] == "error"]
    host.run(refusal["hint"].split("`")[1])

    fleet.apply()
    assert host.run(f"modinfo -k {running_kernel(host)} -F signer amdgpu") == "DKMS\n"
