"""Hosts that the first release set up carry on under this one. The release is taken from git's history."""

import json
import subprocess
import sys

import pytest

from rocmfleet.host import paths
from rocmfleet.host.store import state
from tests.support import archives
from tests.support.acts import OPTION, boot_into_trial, make_venv, pretend_grub, put, text_of, torch_mark
from tests.support.fleet import BIN, ROOT, Fleet, fingerprint

FIRST_RELEASE = "d1dd54c"
PROFILE = """
fixes: [gfx-override]
prepend: {PATH: [/opt/rocm/bin]}
services: [ollama]
users: [student1]
onnx: {mode: auto}
adopt: [/etc/profile.d/hand.sh]
pythons: [/home/student1/venv]
"""
pytestmark = pytest.mark.slow  # A shallow clone lacks the commit.


@pytest.fixture
def old(fleet, tmp_path):
    """The same fleet folder, driven by the first release."""
    packed = subprocess.run(
        ["git", "archive", FIRST_RELEASE, "src"], cwd=ROOT, capture_output=True, check=True
    )
    subprocess.run(["tar", "-xC", tmp_path], input=packed.stdout, check=True)
    made = Fleet(fleet.root, fleet.ssh_config)
    made.env["PYTHONPATH"] = str(tmp_path / "src")
    which = [sys.executable, "-c", "import rocmfleet; print(rocmfleet.__file__)"]
    assert str(tmp_path) in subprocess.check_output(which, env=made.env, text=True) and made.bin == BIN
    return made


def stored_format(host):
    return json.loads(text_of(host, paths.STATE))["format"]


def test_a_host_carries_on_rolls_back_and_is_removed(fleet, old, host):
    put(
        host,
        "/etc/profile.d/hand.sh",
        "if true; then\nexport HSA_XNACK=1\nfi\nexport PATH=/opt/rocm/bin:$PATH\n",
    )
    make_venv(host)
    found = fingerprint(host, "/etc /opt /home/student1")
    for mark in (1, 2):
        text = PROFILE + archives.runtime(fleet, mark)
        fleet.profile(text + f"env: {{STAGE: {mark}}}")
        old.apply()
    old.run("status", "--save=saved")

    assert fleet.json("status").host["state"] == fleet.json("verify").host["state"] == "ok"
    assert fleet.json("plan", "--from=saved").targets == fleet.apply().targets == []
    assert stored_format(host) == 1
    host.run(f"echo 'export MINE=hunter2' >> {paths.SHELL}; sed -i '/^STAGE/a MINE=hunter2' /etc/environment")

    said = fleet.run("rollback", "-y").text
    assert "-export STAGE=2" in said and "hunter2" not in said
    assert (fleet.ssh(host, "echo $STAGE $MINE"), torch_mark(host)) == ("1 hunter2\n", 1)
    assert stored_format(host) == state.FORMAT and "Upgrade rocmfleet" in old.run("plan", status=1).out
    fleet.run("remove", "-y")
    host.run("sed -i /MINE/d /etc/environment")
    assert fingerprint(host, "/etc /opt /home/student1") == found


def test_an_environment_that_was_linked_and_then_renamed_is_found(fleet, old, host):
    make_venv(host)
    fleet.profile(archives.runtime(fleet) + "pythons: [/home/student1/venv]")
    old.apply()
    host.run("mv /home/student1/venv /home/student1/renamed")

    fleet.run("remove", "-y")

    assert torch_mark(host, "/home/student1/renamed") == 0


@pytest.mark.parametrize("falling_back", [False, True])
def test_an_open_trial_ends_well_after_the_format_was_raised(fleet, old, host, falling_back):
    pretend_grub(host)
    fleet.profile(OPTION)
    old.apply()
    fleet.profile(OPTION + "env: {A: b}")
    fleet.apply()
    put(host, "/lab/cmdline", paths.FALLBACK_ARG if falling_back else "")

    boot_into_trial(host)

    assert ("fell back" if falling_back else "confirmed by a boot") in fleet.run("history").out
    assert bool(text_of(host, paths.MODPROBE) or text_of(host, paths.ENVIRONMENT)) != falling_back
    assert (
        host.run("find /boot /etc -name '*rocmfleet*trial*' -o -name '*rocmfleet-fall*' -o -name custom.cfg")
        == ""
    )


def test_a_secret_that_the_first_release_published_is_not_shown_saved_or_brought_back(fleet, old, host):
    fleet.profile("env: {A: old, HF_TOKEN: hunter2, PYTHONHOME: /usr}\nservices: [ollama]")
    old.apply()
    fleet.profile("env: {A: new}\nservices: [ollama]")

    said = (
        fleet.run("status", "--save=saved", status=3).text
        + fleet.apply().text
        + fleet.run("rollback", "-y").text
    )

    assert "hunter2" not in said + (fleet.root / "saved/ws001.json").read_text()
    assert fleet.ssh(host, "echo $A$HF_TOKEN$PYTHONHOME") == "old\n"
