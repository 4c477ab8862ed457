"""Older and newer releases of the tools that we drive, from Debian 11, 12, 13 and testing."""

import pytest

from tests.support import archives
from tests.support.acts import OPTION, put
from tests.support.archives import packaged_driver, rocm
from tests.support.fleet import fingerprint
from tests.support.platforms import AS_ROCKY, ROCKY_REPOSITORY, running_kernel

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
SMALL_DRACUT = 'hostonly=no\ndo_strip=no\ncompress="zstd -1"\ndracutmodules="base"\n'


@pytest.fixture
def host(mirrored):
    return mirrored


def install(host, suite, *packages):
    """Take these packages from a suite, and leave the host with no repository, as it was."""
    wanted = " ".join(f"{name}/{suite}" for name in packages)
    host.run(f"""
        printf 'deb http://deb.debian.org/debian %s main\\n' {" ".join(sorted({"trixie", suite}))} > /etc/apt/sources.list
        printf '#!/bin/sh\\nexit 101\\n' > /usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d
        apt-get update -o Acquire::Check-Valid-Until=false
        apt-get install -y --no-install-recommends --allow-downgrades -t {suite} \\
          -o Dpkg::Options::=--force-confnew {wanted}
        rm -r /usr/sbin/policy-rc.d /var/lib/apt/lists/* && : > /etc/apt/sources.list""")


@pytest.mark.parametrize("suite", ["bullseye", "bookworm"])
def test_an_older_dkms(fleet, host, suite):
    install(host, suite, "dkms")
    description = f"modinfo -k {running_kernel(host)} -F description amdgpu"

    for name in ("first", "second"):
        fleet.profile(archives.driver(fleet, f'MODULE_DESCRIPTION("{name}");'))
        fleet.apply()
        assert host.run(description) == name + "\n"
    fleet.run("rollback", "-y")
    assert host.run(description) == "first\n"
    fleet.profile(packaged_driver("6.2.4"))
    fleet.apply()
    assert host.run(description) == "packaged\n"

    fleet.run("remove", "-y")
    assert host.run(description + "; dkms status") == "AMD GPU\n"


@pytest.mark.parametrize("suite", ["bookworm", "trixie", "forky"])
def test_dracut_in_place_of_initramfs_tools(fleet, host, suite):
    put(host, "/etc/dracut.conf.d/lab.conf", SMALL_DRACUT)
    install(host, suite, "dracut", "dracut-core")
    found = fingerprint(host)
    fleet.profile(OPTION)

    fleet.apply()

    assert "noretry=0" in host.run("lsinitrd -f etc/modprobe.d/zz-rocmfleet.conf /boot/initrd.img-*")
    fleet.assert_converged()
    fleet.run("remove", "-y")
    assert "zz-rocmfleet" not in host.run("lsinitrd /boot/initrd.img-*") and fingerprint(host) == found


def test_dnf_5(fleet, host):
    install(host, "forky", "dnf5")
    host.run(AS_ROCKY + "ln -sf dnf5 /usr/bin/dnf")
    put(host, "/usr/share/dnf5/repos.d/rocky.repo", ROCKY_REPOSITORY.format("rocky") + "repo_gpgcheck=1\n")
    upgrade = "dnf -qy upgrade >/dev/null 2>&1; rpm -q linux-firmware"
    before = host.run("dnf -qy install linux-firmware >/dev/null 2>&1; " + upgrade)
    put(host, "/etc/yum.repos.d/updates.repo", ROCKY_REPOSITORY.format("rocky-updates"))
    fleet.profile(archives.driver(fleet))
    assert "+dkms 1-1" in fleet.run("plan").out

    for version in ("6.2.4", "6.4.0"):
        fleet.profile(rocm(version) + "hold: [firmware]")
        assert fleet.apply().host["rocm"] == version

    fleet.assert_converged()
    assert host.run(upgrade) == before
    fleet.run("remove", "-y")
    assert host.run(upgrade + "; ls /opt") == "linux-firmware-2-1.x86_64\n"


@pytest.mark.parametrize("suite", ["trixie", "forky"])
def test_sudo_rs(fleet, host, suite):
    install(host, suite, "sudo-rs")
    host.run("""
        ln -sf sudo-rs /usr/bin/sudo && echo admin:secret | chpasswd
        printf 'root ALL=(ALL) ALL\\nadmin ALL=(ALL) ALL\\n' > /etc/sudoers && rm /etc/sudoers.d/admin""")
    assert host.run("sudo --version 2>&1").startswith("sudo-rs")
    fleet.profile(OPTION + "env: {STAGE: '1'}")
    fleet.enlist([host], _sudo_password="wrong")
    assert "did not accept the password" in fleet.run("plan", status=1).out

    fleet.enlist([host], _sudo_password="secret")

    assert fleet.roll_out().checks["amdgpu.noretry"] == "passed"
