"""apt and dnf as they are found in labs: busy, behind proxies, and with repositories of their own."""

import http.server
import subprocess
import threading
from contextlib import contextmanager

import pytest

from rocmfleet.host import paths
from tests.support import archives
from tests.support.acts import OPTION, boot_id, put, text_of
from tests.support.archives import rocm
from tests.support.fleet import fingerprint, shadow
from tests.support.platforms import (
    AS_ROCKY,
    GLOBAL,
    NEW_KERNEL,
    ROCKY_REPOSITORY,
    add_kernel,
    set_variable,
)

TAKE_LOCK = "import fcntl; f = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(f, 2); print(flush=True); input()"


@pytest.fixture
def host(mirrored):
    return mirrored


@contextmanager
def another_installer(host):
    with subprocess.Popen(host.command(f'/usr/bin/python3 -c "{TAKE_LOCK}"'), stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        yield
        holder.communicate(b"\n")


@pytest.mark.parametrize("text", [rocm("6.2.4"), OPTION, "hold: [kernel]"], ids=["packages", "boot", "hold"])
def test_a_package_manager_at_work_defers_the_host(fleet, host, text):
    fleet.profile(text)
    found = fingerprint(host)
    with another_installer(host):
        host.run("touch /var/lib/dpkg/updates/0001")
        result = fleet.roll_out(status=3)
        assert result.host["state"] == "deferred" and "is at work on the packages" in result.out
        host.run("rm /var/lib/dpkg/updates/0001")
    assert fingerprint(host) == found
    fleet.roll_out()


def test_nothing_is_rebooted_under_a_package_manager_nor_is_a_kernel_judged_half_installed(fleet, host):
    fleet.profile()
    add_kernel(host)
    before = boot_id(host)
    host.run(f"rm /boot/initrd.img-{NEW_KERNEL}")
    with another_installer(host):
        assert fleet.json("status", status=3).checks["next boot"] == "not-checked"
        assert fleet.roll_out(status=3).host["state"] != "refused"
    assert boot_id(host) == before


@pytest.mark.parametrize("seconds", [2, 600])
def test_one_that_comes_between_our_commands_is_waited_for_and_rejects_no_profile(fleet, host, seconds):
    fleet.enlist([host], step_timeout=8)
    take = TAKE_LOCK.replace("input()", f"import time; time.sleep({seconds})")
    shadow(
        host,
        "apt-get",
        f"""case "$*" in *fix-broken*) if mkdir /run/once; then
          setsid /usr/bin/python3 -c "{take}" > /run/once/taken 2>&1 </dev/null &
          until [ -s /run/once/taken ]; do sleep 0.1; done
        fi;; esac 2>/dev/null; exec /usr/bin/apt-get "$@" """,
    )
    fleet.profile(rocm("6.2.4"))

    if seconds == 600:
        assert fleet.roll_out(status=3).host["state"] == "deferred"
        host.run("pkill -f lock-fronten[d]")

    assert fleet.roll_out().host["rocm"] == "6.2.4"


def test_installing_tells_systemctl_and_needrestart_to_leave_services_alone(fleet, host):
    put(host, "/etc/apt/apt.conf.d/spy", 'DPkg::Post-Invoke {"env > /run/seen";};\n')
    fleet.profile(rocm("6.2.4"))
    fleet.apply()
    assert {"SYSTEMD_OFFLINE=1", "NEEDRESTART_SUSPEND=1"} <= set(text_of(host, "/run/seen").split())


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (
            "rocm.list",
            "deb [arch=amd64 signed-by=/etc/apt/keyrings/rocm.asc] file:///srv/amd/rocm/apt/6.2.4 noble main",
        ),
        (
            "rocm.sources",
            "Types: deb\nURIs: file:///srv/amd/rocm/apt/6.2.4/\nSuites: noble\nComponents: main\n"
            "Signed-By: /etc/apt/keyrings/rocm.asc",
        ),
    ],
    ids=["one line", "deb822"],
)
def test_a_host_set_up_by_amds_instructions_keeps_its_own_source(fleet, host, path, text):
    host.run("cp /srv/amd/rocm/rocm.gpg.key /etc/apt/keyrings/rocm.asc")
    put(host, "/etc/apt/sources.list.d/" + path, text + "\n")
    found = fingerprint(host)
    fleet.profile(rocm("6.2.4"))

    assert fleet.apply().host["rocm"] == "6.2.4"

    host.run("apt-get update")
    fleet.run("remove", "-y")
    assert fingerprint(host) == found


@pytest.mark.parametrize(
    "setting",
    [
        "echo 'export https_proxy=\"{}\"' >> /etc/environment",
        "echo 'Acquire::http::Proxy \"{}\";' > /etc/apt/apt.conf.d/proxy",
        AS_ROCKY + "echo proxy={} >> /etc/dnf/dnf.conf",
    ],
    ids=["environment", "apt", "dnf"],
)
def test_the_hosts_proxy_reaches_our_downloads(fleet, host, setting):
    asked = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append(self.path)
            self.send_error(502)

    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        host.run(setting.replace("{}", f"http://127.0.0.1:{proxy.server_port}"))
        fleet.profile(f"rocm: {{version: 6.2.4, source: amd, mirror: 'https://{host.address}:9/rocm'}}")
        fleet.json("plan", status=1)
        proxy.shutdown()

    assert asked == [f"{host.address}:9"]


@pytest.mark.parametrize(
    ("lacking", "hint"), [("dkms", "comes from EPEL"), ("kernel-devel", "no longer have the headers")]
)
def test_what_a_mirror_lacks_gets_its_own_hint(fleet, rocky, lacking, hint):
    if lacking == "kernel-devel":
        add_kernel(rocky, "6.98.0-1.x86_64")
    else:
        rocky.run("rm -r /srv/rocky/*/dkms* /srv/rocky/repodata; createrepo_c -q /srv/rocky")
    fleet.profile(archives.driver(fleet))
    assert hint in fleet.json("plan", status=1).out


def test_the_dnf_preview_sees_all_repositories_and_needs_no_keys(fleet, rocky):
    rocky.run("rm /etc/yum.repos.d/rocky.repo")
    put(rocky, "/etc/distro.repos.d/rocky.repo", ROCKY_REPOSITORY.format("rocky") + "repo_gpgcheck=1\n")
    fleet.profile(archives.driver(fleet))
    assert "+dkms 1-1" in fleet.run("plan").out


def test_apt_holds_the_kernel_and_lifts_only_our_holds(fleet, host):
    host.run("apt-mark hold linux-headers-amd64")
    fleet.profile("hold: [kernel, firmware]")

    result = fleet.apply()

    assert "`hold: [firmware]` is without effect" in result.out
    assert "linux-image-amd64" in host.run("apt-mark showhold")
    host.run("apt-mark unhold linux-image-amd64")
    assert fleet.apply().targets == ["held packages"]
    fleet.profile()
    fleet.apply()
    assert host.run("apt-mark showhold") == "linux-headers-amd64\n"


def test_dnf_holds_the_kernel_and_the_firmware(fleet, rocky):
    upgrade = "dnf -qy upgrade >/dev/null 2>&1; rpm -q kernel linux-firmware"
    before = rocky.run("dnf -qy install kernel linux-firmware >/dev/null 2>&1; " + upgrade)
    put(rocky, "/etc/yum.repos.d/updates.repo", ROCKY_REPOSITORY.format("rocky-updates"))
    fleet.profile("hold: [kernel, firmware]")

    fleet.apply()

    fleet.assert_converged()
    assert rocky.run(upgrade) == before
    fleet.run("remove", "-y")
    assert {"kernel-6.99.1-1.x86_64", "linux-firmware-2-1.x86_64"} <= set(rocky.run(upgrade).split())
    rocky.run("rm /usr/lib/python3/dist-packages/dnf-plugins/versionlock.py")
    assert "python3-dnf-plugin-versionlock" in fleet.apply(status=1).out


def test_ubuntu_has_its_own_key_and_shim_may_not_check_at_all(fleet, host):
    set_variable(host, "SecureBoot", b"\1", GLOBAL)
    put(host, "/usr/lib/os-release", 'ID=pop\nID_LIKE="ubuntu debian"\n')
    fleet.profile(archives.driver(fleet))
    assert "--new-key; mokutil --import /var/lib/shim-signed/mok/MOK.der" in fleet.json("plan", status=1).out

    set_variable(host, "MokSBStateRT", b"\1", "605dab50-e046-4300-abb6-3dd810dd8b23")

    assert paths.DKMS_FORCE in fleet.json("plan").targets
