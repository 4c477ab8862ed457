"""Full disks, odd logins, shared machines and damaged state."""

import json
import os
import pty
import signal
import socket
import subprocess
import time

import pytest

from rocmfleet.host import paths
from rocmfleet.host.wire import BYTECODE
from tests.support import archives
from tests.support.acts import OPTION
from tests.support.fleet import eventually, fingerprint, shadow

PASSWORD = "open sesame$1"
NEED_PASSWORD = f"echo 'admin:{PASSWORD}' | chpasswd; echo 'admin ALL=(ALL) ALL' > /etc/sudoers.d/admin"
FULL = "cp -a {0} /run/kept; mount -t tmpfs -o size=100m,mode=755 full {0}; cp -a /run/kept/. {0}; cat /dev/zero > {0}/fill || true"
PAUSE = (
    'touch /run/paused; while [ -e /run/paused ]; do sleep 0.1; done; exec /usr/sbin/update-initramfs "$@"'
)


@pytest.mark.parametrize(
    ("setup", "phrase", "mend"),
    [
        (FULL.format("/boot"), "/boot has 0 MiB free", "rm /boot/fill"),
        (FULL.format("/opt"), "/opt has 0 MiB free", "rm /opt/fill"),
        (FULL.format("/var/lib"), "No space left on device", "rm /var/lib/fill"),
        ("mount --bind -o ro /etc /etc", "Read-only file system", "umount -l /etc"),
        ("chmod 777 /opt", "/opt can be written by a user other than root", "chmod 755 /opt"),
        ("chown student1 /etc/profile.d", "/etc/profile.d can be written", "chown root /etc/profile.d"),
    ],
    ids=["full /boot", "full /opt", "full /var", "read-only /etc", "open /opt", "a user's folder"],
)
def test_a_disk_that_will_not_have_it(fleet, host, setup, phrase, mend):
    fleet.profile(OPTION + "env: {A: b}\n" + archives.runtime(fleet))
    image, found = host.run("sha256sum /boot/initrd*"), fingerprint(host)
    host.run(setup)

    assert phrase in fleet.apply(status=1).out
    assert host.run("sha256sum /boot/initrd*") == image

    host.run(mend)
    assert fleet.apply().host["state"] == "reboot-pending"
    fleet.run("remove", "-y")
    assert fingerprint(host) == found


@pytest.mark.parametrize(
    ("script", "phrase"),
    [
        ("sleep 600", "did not finish in 3 s"),
        ("echo junk > $5/initrd.img-$3", "does not unpack"),
        ("exit 1", "failed with status 1"),
    ],
)
def test_a_rebuild_that_hangs_or_fails_leaves_the_old_image_and_forbids_the_reboot(
    fleet, host, script, phrase
):
    shadow(host, "update-initramfs", script)
    fleet.enlist([host], step_timeout=3)
    fleet.profile(OPTION)
    boot, boot_id = fingerprint(host, "/boot"), host.run("cat /proc/sys/kernel/random/boot_id")

    assert phrase in fleet.apply(status=1).out
    assert fleet.json("status", status=3).host["state"] == "changes-pending"
    assert phrase in fleet.json("rollout", "-y", status=1).out

    assert (fingerprint(host, "/boot"), host.run("cat /proc/sys/kernel/random/boot_id")) == (boot, boot_id)
    assert host.run("pgrep -f '^sleep 600' || true") == ""


def test_hosts_that_accept_and_say_nothing_cost_one_timeout_in_all(lab, fleet):
    (host,) = lab.add(["gfx1031"])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        mute = [
            (f"mute{n}", {"profile": "lab", "ssh_hostname": "127.0.0.1", "ssh_port": silent.getsockname()[1]})
            for n in range(8)
        ]
        fleet.enlist([host])
        fleet.write("inventory/hosts.py", f"lab = {[*mute, ('ws001', {'profile': 'lab'})]!r}")
        fleet.profile("env: {A: b}")

        result = fleet.apply(status=1, seconds=60)

    assert list(result.states.values()) == ["unreachable"] * 8 + ["ok"]


def test_banners_chatty_shells_and_bytes_that_are_not_utf8(fleet, host):
    host.run("""
        printf 'Welcome \\377\\n' > /etc/banner; echo 'Banner /etc/banner' > /etc/ssh/sshd_config.d/banner.conf
        printf 'printf "no newline \\\\377"; echo oops >&2; set -x\\n' > /home/admin/.bashrc
        printf '# caf\\351\\n\\000\\nblacklist amdgpu # d\\351j\\340\\n' > /etc/modprobe.d/latin.conf""")
    host.reset()
    host.run("mv /etc/modprobe.d/latin.conf /root; update-initramfs -u; mv /root/latin.conf /etc/modprobe.d")
    found = fingerprint(host)
    fleet.profile("fixes: [remove-blacklist, gfx-override]")

    assert "/etc/modprobe.d/latin.conf" in fleet.apply().targets
    fleet.run("remove", "-y")
    assert fingerprint(host) == found


def test_a_probe_past_its_limit_is_refused(fleet, host):
    host.run("yes '# padding' | head -c 40000000 > /etc/modprobe.d/huge.conf")
    fleet.profile()
    assert "over 32 MiB" in fleet.run("plan", status=1).out


@pytest.mark.parametrize(
    ("text", "phrase"),
    [('{"format": 99}', "Upgrade rocmfleet"), ('{"format": 1, "ser', "is damaged"), ("", "is damaged")],
)
def test_state_that_cannot_be_read_is_left_as_it_is(fleet, host, text, phrase):
    host.run(f"mkdir {paths.STATE_DIR}; cat > {paths.STATE}", text.encode())
    fleet.profile("env: {A: b}")
    found = fingerprint(host, "/etc /var/lib")
    for command in ("apply", "rollback", "remove"):
        result = fleet.json(command, "-y", status=1)
        assert (result.host["state"], phrase in result.out) == ("refused", True)
    assert fingerprint(host, "/etc /var/lib") == found


def test_two_administrators_at_once(fleet, host):
    shadow(host, "update-initramfs", PAUSE)
    fleet.profile(OPTION)
    with fleet.start("apply") as slow:
        eventually(lambda: "note" in slow.stdout.readline())
        with fleet.start("apply", "-y") as quick:
            eventually(host.path("/run/paused").exists)
            slow.stdin.write("y\n")
            slow.stdin.flush()
            time.sleep(1)
            host.run("rm /run/paused")
            assert quick.wait() == 0
        assert "The host changed after the plan was made" in slow.communicate()[0]
    assert slow.returncode == 1
    assert len(fleet.json("history").host["history"]) == 1


def test_a_change_that_was_planned_before_a_reboot_is_refused(fleet, host):
    fleet.profile("env: {A: b}")
    with fleet.start("apply") as asking:
        asking.stderr.read(len("Change"))
        host.reset()
        assert "The host changed after the plan was made" in asking.communicate("y\n")[0]
    assert not host.path(paths.SHELL).exists()


@pytest.mark.parametrize(
    ("program", "arguments"), [("rocmfleet", ["apply", "-y"]), ("pyinfra", ["-y", "inventory", "deploy.py"])]
)
def test_a_change_finishes_after_ctrl_c(fleet, host, program, arguments):
    shadow(host, "update-initramfs", PAUSE)
    fleet.profile(OPTION)
    with fleet.start(*arguments, program=program) as run:
        eventually(host.path("/run/paused").exists)
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.communicate(timeout=30)[1]
    assert run.returncode == 130

    host.run(f"rm /run/paused; flock {paths.LOCK} true")
    fleet.assert_converged()


def test_the_sudo_password_is_asked_for_once_and_shows_nowhere(lab, fleet):
    fleet.enlist(hosts := lab.add(["gfx1031"], ["gfx1031"]))
    for host in hosts:
        host.run(NEED_PASSWORD)
    spy = 'cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ > /root/seen; exec /usr/sbin/update-initramfs "$@"'
    shadow(hosts[0], "update-initramfs", spy)
    fleet.profile(OPTION)
    assert "sudo wants a password" in fleet.run("plan", status=1).out

    ours, theirs = pty.openpty()
    screen = b""
    with subprocess.Popen(
        ["setsid", "--ctty", "--wait", fleet.bin / "rocmfleet", "rollout", "-y", "--html=out.html"],
        cwd=fleet.root,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
    ) as run:
        while b"password:" not in screen:
            screen += os.read(ours, 4096)
        os.write(ours, PASSWORD.encode() + b"\n")
        while b"2 hosts:" not in screen:
            screen += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)

    assert (run.returncode, screen.count(b"password:")) == (0, 1)
    seen = hosts[0].run("cat /root/seen; grep -r sesame /var/lib/rocmfleet /var/log /tmp /run /home || true")
    assert "sudo" in seen
    assert "sesame" not in seen + screen.decode() + (fleet.root / "out.html").read_text()


def test_a_wrong_password_is_tried_once_and_pyinfra_takes_the_right_one(fleet, host):
    host.run(NEED_PASSWORD)
    fleet.profile("env: {A: b}")
    fleet.env["ROCMFLEET_SUDO_PASSWORD"] = "wrong"
    assert "did not accept the password" in fleet.run("plan", status=1).out
    fleet.enlist([host], _sudo_password=PASSWORD)
    assert "sesame" not in fleet.pyinfra("-y", "-vvv").text
    fleet.assert_converged()


def test_a_root_login_needs_no_sudo_and_a_host_without_python_says_so(fleet, host):
    host.run("rm /usr/bin/sudo")
    fleet.profile("env: {A: b}\nchecks: {commands: {who: 'test $(id -un) = nobody'}}")
    assert "Hosts need sudo" in fleet.run("plan", status=1).out
    fleet.enlist([host], ssh_user="root")
    assert fleet.json("rollout", "-y").checks["command who"] == "passed"


def test_host_keys(lab, fleet, host):
    known, config = lab.folder / "known_hosts", lab.ssh_config.read_text()
    right = known.read_text()
    fleet.profile()
    known.write_text("@cert-authority * ssh-ed25519 AAAA\nnot a key line\n")
    assert "Run `ssh ws001 true` once" in fleet.run("plan", status=1).out
    assert "Unknown host key" in fleet.pyinfra("-y", status=1).text

    lab.ssh_config.write_text(config + "  StrictHostKeyChecking accept-new\n")
    fleet.run("plan")
    assert right.split()[2] in known.read_text()

    known.write_text(right.replace(right.split()[2], (lab.folder / "key.pub").read_text().split()[1]))
    lab.ssh_config.write_text(config + "  StrictHostKeyChecking no\n")
    assert "key has changed" in json.dumps(fleet.json("plan", status=1).host)


PLANT_BYTECODE = """
import marshal, sys
version, _, stored = open("{path}", "rb").read().partition(b"\\0")
modules, name = marshal.loads(stored), "rocmfleet.host.probe.boot"
source = modules[name][0]
code = compile(source + "\\nrunning_kernel = lambda: 'planted'", name, "exec")
modules[name] = source + {edit!r}, marshal.dumps(code)
open("{path}", "wb").write(version + {other_python!r} + b"\\0" + marshal.dumps(modules))
"""


def test_stored_bytecode_is_used_only_if_it_is_roots_and_of_this_source_and_python(fleet, host):
    def is_used(then="true", edit="", other_python=b""):
        host.run(f"cp -a /run/bytecode {BYTECODE}")
        host.run(
            "python3 -", PLANT_BYTECODE.format(path=BYTECODE, edit=edit, other_python=other_python).encode()
        )
        host.run(then)
        return fleet.json("history").host["kernel"] == "planted"

    fleet.profile("env: {A: b}")
    fleet.apply()
    host.run(f"cp -a {BYTECODE} /run/bytecode")

    assert is_used()
    assert not is_used(edit="# another release")
    assert not is_used(other_python=b"+")
    assert not is_used(f"truncate -s 5000 {BYTECODE}")
    assert not is_used(f"chown student1 {BYTECODE}")
    assert not is_used(f"chmod 777 {paths.STATE_DIR}")
    host.run(f"chmod 700 {paths.STATE_DIR}")
    fleet.run("remove", "-y")
    assert not host.path(BYTECODE).exists()


def test_requiretty_is_named_as_the_cause(fleet, host):
    host.run("echo 'Defaults requiretty' > /etc/sudoers.d/tty")
    fleet.profile()
    assert "!requiretty" in fleet.json("status", status=1).out


def test_a_host_key_is_looked_up_under_its_alias(lab, fleet, host):
    key = (lab.folder / "known_hosts").read_text().partition(" ")[2]
    (lab.folder / "known_hosts").write_text("lab-one " + key)
    fleet.profile()
    assert "Unknown host key" in fleet.json("status", status=1).out

    lab.ssh_config.write_text(lab.ssh_config.read_text() + "\n  HostKeyAlias lab-one\n")

    fleet.json("status")
