"""No reboot under anyone's work, and no waiting for what is nobody's."""

import json

import pytest

from rocmfleet.host.system import people
from tests.support.acts import OPTION, boot_id, detach, put
from tests.support.fleet import eventually

RENDER = "exec 3</dev/dri/renderD128; "
STUDENT = "setpriv --reuid student1 --regid student1 --init-groups"
CONTAINER = "exec unshare --pid --mount --fork --mount-proc"
TERMINAL = 'python3 -c \'import os, pty; pid, _ = pty.fork(); os.execvp("sleep", ["sleep", "600"]) if not pid else os.wait()\''
OWN_TERMINALS = "mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts"
# Who runs what, and what the plan then says of it.
CASES = {
    "a job on the render node": ("student1", RENDER + "exec sleep 600", "student1 is running sleep"),
    "a job with no GPU": ("student1", "exec sleep 600", "student1 is running sleep"),
    "root's terminal": ("root", f"exec {TERMINAL}", "root is logged in"),
    "a container on the render node": (
        "root",
        f"{CONTAINER} sh -c '{RENDER} exec sleep 600'",
        "a container is running",
    ),
    "a student's container at work": (
        "root",
        f"{CONTAINER} {STUDENT} sh -c 'while :; do :; done'",
        "student1 is running sh",
    ),
    "a student's idle container": ("root", f"{CONTAINER} {STUDENT} sleep 600", ""),
    "a container's terminal": ("root", f"{CONTAINER} {TERMINAL}", ""),
    "a terminal in a container that shares our processes": (
        "root",
        "exec unshare --mount sh /tmp/terminal",
        "",
    ),
    "a daemon on the render node": ("root", RENDER + "exec sleep 600", ""),
    "a greeter": ("gdm", RENDER + "exec sleep 600", ""),
    "a service with a high id": ("libvirt-qemu", "exec sleep 600", ""),
    "an agent that a login left": ("student1", "exec /tmp/ssh-agent 600", ""),
}


def test_what_defers_a_reboot(fleet, host):
    host.run(
        "useradd -r -s /bin/sh gdm; useradd -u 64055 -s /usr/sbin/nologin libvirt-qemu; chmod 666 /dev/dri/*"
    )
    host.run("cp /usr/bin/sleep /tmp/ssh-agent")
    put(host, "/tmp/terminal", f"{OWN_TERMINALS}\nexec {TERMINAL}\n")
    fleet.profile(OPTION)
    for case, (user, script, reason) in CASES.items():
        pid = detach(host, script, user)
        eventually(lambda: host.run("pgrep -f '[ ]600|while [:]' || true"))
        (wave,) = json.loads(fleet.json("rollout", "--dry", status=3).out)["waves"]
        assert (reason or "apply, reboot, verify") in wave["hosts"]["ws001"], case
        host.run(f"kill -0 {pid}; pkill -KILL -s {pid}; pkill -KILL -f '^sleep 600' || true")


def test_a_job_that_somebody_started_through_sudo_is_theirs(fleet, host):
    fleet.ssh(host, "sudo setsid --fork sleep 600 >/dev/null 2>&1 </dev/null")
    fleet.profile(OPTION)
    before = boot_id(host)
    assert "admin is running sleep" in fleet.json("rollout", "-y", status=3).out
    assert boot_id(host) == before


@pytest.mark.parametrize(
    ("unit", "is_standard"),
    [
        ("user@1000.service/init.scope", True),
        ("user@1000.service/session.slice/pipewire.service", True),
        ("user@1000.service/app.slice/gvfs@home.service", True),
        ("user@1000.service/app.slice/app-dbus.slice/dbus-:1.2-org.gnome.Calendar@0.service", True),
        ("user@1000.service/app.slice/jupyter.service", False),
        ("user@1000.service/app.slice/run-r51c.scope", False),
        ("session-4.scope", False),
    ],
)
def test_the_units_that_every_user_gets_are_not_their_work(tmp_path, monkeypatch, unit, is_standard):
    for shipped in ("pipewire.service", "gvfs@.service"):
        (tmp_path / shipped).touch()
    monkeypatch.setattr(people, "UNIT_FOLDERS", (tmp_path,))
    assert people.is_standard_unit(f"0::/user.slice/user-1000.slice/{unit}") == is_standard
