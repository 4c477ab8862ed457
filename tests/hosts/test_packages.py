"""Real apt, dnf and DKMS, against signed repositories of AMD's shape on the host's own disk."""

import subprocess

import pytest

from lab.images import MIRROR
from tests.support import archives
from tests.support.archives import packaged_driver, rocm
from tests.support.fleet import fingerprint
from tests.support.platforms import AS_ROCKY

MODINFO = "modinfo -k $(ls /lib/modules) -F description amdgpu"
SECURE_BOOT = """
mkdir -p /sys/firmware/efi/efivars
printf '\\006\\000\\000\\000\\001' > /sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c
"""


@pytest.fixture
def host(lab, fleet):
    (only,) = lab.add(["gfx1031"], image=MIRROR)
    fleet.enlist([only])
    return only


@pytest.mark.parametrize("manager", ["apt", "dnf"])
def test_versions_and_layouts_converge(fleet, host, manager):
    if manager == "dnf":
        host.run(AS_ROCKY)
    # rpm touches its database to read it.
    found, disk = fingerprint(host), fingerprint(host, "/var/cache /var/lib/apt /var/lib/dpkg /var/log")
    fleet.profile(rocm("6.2.4"))
    assert "+rocm-core6.2.4 6.2.4.60204" in fleet.run("plan").out
    assert fingerprint(host, "/var/cache /var/lib/apt /var/lib/dpkg /var/log") == disk

    for version, prefix in (("6.2.4", "rocm-6.2.4"), ("6.4.0", "rocm-6.4.0"), ("6.1.2", "rocm-6.1.2")):
        fleet.profile(rocm(version))
        assert fleet.apply().host["rocm"] == version
        assert host.run("ls /opt; realpath /opt/rocm").split() == ["rocm", prefix, f"/opt/{prefix}"]
    assert fleet.json("verify").checks["library kernels"] == "passed"
    assert fleet.json("rollback", "-y").host["rocm"] == "6.4.0"

    for version in ("10.1", "10.0"):
        fleet.profile(rocm(version))
        assert f"+amdrocm{version}-gfx1030" in fleet.run("apply", "-y").out
        assert host.run("realpath /opt/rocm/core") == f"/opt/rocm/core-{version}\n"
    fleet.run("remove", "-y")
    assert fingerprint(host) == found


def test_a_version_that_does_not_exist_is_refused_and_missing_kernels_are_reported(fleet, host):
    found = fingerprint(host)
    fleet.profile(rocm("6.3.9"))
    assert "cannot be installed on Debian" in fleet.apply(status=1).out
    assert fingerprint(host) == found

    fleet.profile(rocm("6.2.4").replace("gfx-override", ""))
    assert "has no kernels for gfx1031" in fleet.apply().out
    assert fleet.json("verify", status=1).checks["library kernels"] == "failed"


def test_a_repository_signed_by_another_key_is_refused(fleet, host):
    other = host.run(
        "gpg -q --batch --passphrase '' --quick-generate-key other ed25519; gpg --armor --export"
    )
    fleet.write("other.asc", other)
    fleet.profile(rocm("6.2.4", ", key: other.asc"))

    assert "not signed" in fleet.apply(status=1).out


def test_what_was_there_before_stays(fleet, host):
    host.run(
        "dpkg -i /srv/amd/rocm/apt/6.4/pool/rocm-core* /srv/amd/rocm/apt/6.2.4/pool/rocm-core*; apt-mark auto rocm-core6.2.4"
    )
    found = fingerprint(host)
    fleet.profile(rocm("6.2.4", ", packages: [rocm-hip-runtime]"))

    assert fleet.apply().host["rocm"] == "6.2.4"
    assert "libraries" not in host.run("dpkg -l 'rocm*'")
    assert fleet.json("remove", "-y").host["rocm"] == "6.4.0"
    assert fingerprint(host) == found


def test_a_gpu_job_defers_a_change_of_packages(fleet, host):
    fleet.profile(rocm("6.2.4"))
    with subprocess.Popen(host.command("exec 3</dev/kfd; echo; exec cat"), stdin=-1, stdout=-1) as job:
        job.stdout.readline()
        assert fleet.apply().host["state"] == "deferred"
    assert host.run("ls /opt") == ""


def test_a_patched_module_is_installed_and_rolled_back(fleet, host):
    host.run(
        "echo amdgpu >> /etc/initramfs-tools/modules; sed -i 's/^COMPRESS=.*/COMPRESS=zstd\\nCOMPRESSLEVEL=1/' /etc/initramfs-tools/initramfs.conf"
    )
    in_image = "lsinitramfs /boot/initrd.img-* | grep amdgpu.ko"
    fleet.profile(archives.driver(fleet) + "module_options: {amdgpu: {noretry: 0}}")

    assert fleet.apply().host["state"] == "reboot-pending"
    assert host.run(MODINFO) == "patched\n"
    assert "updates/dkms" in host.run(in_image)
    fleet.assert_converged()
    # What a new kernel's package runs.
    host.run(
        "kernel=$(ls /lib/modules); dkms uninstall $(dkms status | cut -d, -f1) -k $kernel; dkms autoinstall -k $kernel"
    )
    assert host.run(MODINFO) == "patched\n"

    fleet.profile(archives.driver(fleet, "#error on purpose"))
    assert "#error on purpose" in fleet.apply(status=1).out
    assert host.run(MODINFO) == "patched\n"
    assert len(host.run("dkms status").splitlines()) == 1

    fleet.run("rollback", "-y", "--to=0")
    assert host.run(MODINFO + "; dkms status") == "AMD GPU\n"
    assert "kernel/drivers" in host.run(in_image)


@pytest.mark.slow
def test_amdgpu_dkms_and_a_release_of_it_that_does_not_build(fleet, host):
    fleet.profile(packaged_driver("6.4"))
    fleet.apply(status=1)
    assert host.run(MODINFO + "; dpkg --audit; dkms status") == "AMD GPU\n"

    fleet.profile(packaged_driver("6.2.4"))
    assert fleet.apply().host["state"] == "reboot-pending"
    assert host.run(MODINFO) == "packaged\n"

    fleet.profile(packaged_driver("6.4"))
    fleet.apply(status=1)
    assert host.run("dpkg --audit") == ""

    fleet.profile("driver: in-tree")
    fleet.apply()
    assert host.run(MODINFO) == "AMD GPU\n"


def test_secure_boot_without_an_enrolled_key(fleet, host):
    host.run(SECURE_BOOT)
    fleet.profile(archives.driver(fleet))
    result = fleet.apply(status=1)
    assert "mokutil --import" in result.out and "console" in result.out

    fleet.profile("driver: in-tree\nmodule_options: {amdgpu: {noretry: 0}}")
    assert fleet.json("rollout", "-y").host["state"] == "ok"


def test_a_directory_user_gets_the_gpu_by_a_udev_rule(fleet, host):
    # As with LDAP, NSS knows the user, and /etc/passwd does not.
    host.run("""
        cat > /run/nss.c <<END
#include <nss.h>
#include <pwd.h>
#include <string.h>
enum nss_status _nss_lab_getpwnam_r(const char* name, struct passwd* out, char* buffer, size_t size, int* error) {
  if (strcmp(name, "remote1")) return NSS_STATUS_NOTFOUND;
  *out = (struct passwd){"remote1", "x", 50001, 60000, "", "/", "/bin/sh"};
  return NSS_STATUS_SUCCESS;
}
END
        cc -shared -fPIC /run/nss.c -o /usr/lib/libnss_lab.so.2 && sed -i 's/^passwd:.*/& lab/' /etc/nsswitch.conf""")
    fleet.profile("users: [remote1]")

    fleet.apply()

    assert "g:60000:rw" in host.run("cat /etc/udev/rules.d/zz-rocmfleet.rules")
    assert "Success: 1" in host.run("udevadm verify /etc/udev/rules.d/zz-rocmfleet.rules")
    assert "remote1" not in host.run("cat /etc/group")
    assert fleet.json("verify").checks["access for remote1"] == "passed"
    fleet.run("remove", "-y")
    assert "60000" not in host.run("getfacl -p /dev/kfd")
