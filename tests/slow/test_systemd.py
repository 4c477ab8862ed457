"""Logins, services and inhibitors under a real systemd, in a virtual machine."""

import subprocess

import pytest

from lab import machines
from tests.support.fleet import fingerprint

pytestmark = [pytest.mark.slow, pytest.mark.timeout(7200)]
AS_STUDENT = "setpriv --reuid=1001 env XDG_RUNTIME_DIR=/run/user/1001"
OLLAMA = """
printf '[Service]\\nExecStart=/bin/sleep infinity\\n' > /etc/systemd/system/ollama.service
systemctl start ollama
"""
# A package whose script restarts a service as debhelper's does, in a repository on the machine's own disk.
RESTARTING_PACKAGE = """
mkdir -p /srv/repository /run/package/DEBIAN && cd /srv/repository
printf 'Package: gpu-tool\\nVersion: 1\\nArchitecture: all\\nMaintainer: lab\\nDescription: x\\n' > /run/package/DEBIAN/control
printf '#!/bin/sh -e\\ndeb-systemd-invoke restart ollama.service\\n' > /run/package/DEBIAN/postinst
chmod +x /run/package/DEBIAN/postinst && dpkg-deb --build /run/package . > /dev/null
apt-ftparchive packages . > Packages
echo 'deb [trusted=yes] file:/srv/repository ./' > /etc/apt/sources.list
"""
MAIN_PID = "systemctl show -p MainPID --value ollama"


def test_a_login_and_a_users_own_unit_defer_a_reboot_and_their_systemd_does_not(boot):
    vm, fleet = boot(machines.UEFI)
    fleet.profile("kernel_args: [iommu=pt]")
    login = ["ssh", "-F", vm.ssh_config, "-l", "student1", "vm", "echo; cat"]
    with subprocess.Popen(login, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as session:
        session.stdout.readline()
        assert "student1" in vm.run("loginctl list-sessions")
        assert "student1 is logged in" in fleet.roll_out(status=3).out
    assert vm.boots == 1

    vm.run(
        f"loginctl enable-linger student1; systemctl start user@1001; {AS_STUDENT} systemd-run --user --unit=training sleep 1h"
    )
    assert "is running sleep" in fleet.json("rollout", "--dry", status=3).out
    vm.run(f"{AS_STUDENT} systemctl --user stop training; pgrep -u 1001 systemd")
    assert "apply, reboot, verify" in fleet.json("rollout", "--dry", status=3).out


def test_installing_restarts_no_service(boot):
    vm, fleet = boot(machines.UEFI)
    started = vm.run(OLLAMA + RESTARTING_PACKAGE + MAIN_PID)
    fleet.profile("rocm: {source: distro, packages: [gpu-tool]}")

    fleet.apply(status=None)

    assert vm.run(f"dpkg-query --show gpu-tool; {MAIN_PID}") == "gpu-tool\t1\n" + started
    assert vm.run(f"dpkg --install /srv/repository/*.deb > /dev/null; {MAIN_PID}") != started


def test_services_inhibitors_and_removal(boot):
    vm, fleet = boot(machines.UEFI)
    value = '50% of "it" `now`'
    vm.run(
        OLLAMA
        + "systemd-run --unit=job systemd-inhibit --what=shutdown --who=trainer --why=training sleep 1h"
    )
    found = fingerprint(vm, "/etc /opt /boot/grub/*.cfg")
    started = vm.run(MAIN_PID)
    fleet.profile(f"services: [ollama]\nenv: {{ODD: '{value}'}}\nfixes: [gfx-override]")

    assert fleet.apply().checks["ollama.service"] == "awaiting-reboot"
    assert vm.run(MAIN_PID) == started
    vm.run("systemctl restart ollama")
    assert f"ODD={value}\0" in vm.run(f"cat /proc/$({MAIN_PID})/environ")
    assert fleet.json("verify").checks["ollama.service"] == "passed"
    vm.run(f"systemctl start user@1001; {AS_STUDENT} systemd-run --user sh -c 'printenv ODD > /tmp/odd'")
    vm.wait("test -s /tmp/odd", 60)
    assert vm.run("cat /tmp/odd; systemctl stop user@1001") == value + "\n"

    fleet.profile("kernel_args: [iommu=pt]")
    deferred = fleet.roll_out(status=3)
    assert deferred.host["state"] == "deferred"
    assert "Deferred: shutdown is inhibited by trainer (training)." in deferred.out

    fleet.apply()
    fleet.run("remove", "-y")
    vm.run("systemctl stop job")
    vm.reboot()
    assert fingerprint(vm, "/etc /opt /boot/grub/*.cfg") == found
