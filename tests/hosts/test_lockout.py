"""No change leaves a host that nobody can log in to, or gives it what its hardware cannot bear."""

import os
import signal

import pytest

from rocmfleet.host import paths
from rocmfleet.profile.values import MAX_VARIABLES
from tests.support import archives
from tests.support.acts import OPTION, put, swap_gpus, text_of
from tests.support.fleet import eventually, fingerprint, shadow

REFUSE_SSH = "sed -i '1i [ \"$STAGE\" != bad ] || exit 1' /home/admin/.bashrc"


def test_the_largest_environment_that_is_accepted_works_everywhere(fleet, host):
    fleet.profile("env:\n" + "".join(f"  V{number:03}: {'x' * 157}\n" for number in range(MAX_VARIABLES)))
    checks = fleet.json("rollout", "-y").checks
    assert checks["login environment"] == checks["ssh environment"] == "passed"


def test_the_hosts_own_variables_count_towards_the_limit(fleet, host):
    put(host, "/etc/environment", "".join(f"THEIRS{number}=x\n" for number in range(650)))
    fleet.profile("env:\n" + "".join(f"  V{number}: x\n" for number in range(390)))

    assert "would have 1040 variables" in fleet.run("plan", status=1).out


@pytest.mark.parametrize(
    ("setup", "files", "phrase"),
    [
        (REFUSE_SSH, None, "a fresh login failed"),
        ("echo '[ \"$STAGE\" != bad ] || exit 1' > /etc/profile.d/gate.sh", None, "shell no longer starts"),
        ("sed -i '$a [ \"$STAGE\" != bad ] || exit' /etc/bash.bashrc", None, "shell no longer starts"),
        (
            "printf '#!/bin/sh\\n! ldconfig -p | grep -q libodd\\n' > /etc/gate; chmod +x /etc/gate\n"
            "sed -i 's,ldconfig,/sbin/&,' /etc/gate; echo 'account required pam_exec.so /etc/gate' >> /etc/pam.d/sshd",
            {archives.LIBRARY: archives.library(2), "lib/libodd.so.1": archives.library(1, "libodd.so.1")},
            "a fresh login failed",
        ),
    ],
    ids=["ssh commands", "login shells", "interactive shells", "the linker"],
)
def test_a_change_that_breaks_logins_is_undone(fleet, host, setup, files, phrase):
    host.run(setup)
    good_profile = "env: {STAGE: good}\n" + archives.runtime(fleet, 1)
    fleet.profile(good_profile)
    fleet.apply()
    good = fingerprint(host, "/etc /opt /boot")
    stage = "good" if files else "bad"
    fleet.profile(f"env: {{STAGE: {stage}}}\n" + OPTION + archives.runtime(fleet, 2, files))

    result = fleet.apply(status=1)

    assert phrase in result.out
    assert (result.host["state"], result.host["generation"], result.targets) == ("failed", 1, [])
    assert (fleet.ssh(host, "echo $STAGE"), archives.loaded_mark(fleet, host)) == ("good\n", 1)
    assert fingerprint(host, "/etc /opt /boot") == good
    fleet.profile(good_profile)
    assert fleet.json("status").host["state"] == "ok"


def test_pyinfra_undoes_a_lockout_too(fleet, host):
    host.run(REFUSE_SSH)
    fleet.profile("env: {STAGE: bad}")
    assert "put back as they were" in fleet.pyinfra("-y", status=1).text
    assert fleet.ssh(host, "echo in$STAGE") == "in\n"


def test_a_change_that_nobody_is_left_to_prove_is_undone(fleet, host):
    host.run(REFUSE_SSH)
    shadow(
        host,
        "gpasswd",
        'touch /run/paused; while [ -e /run/paused ]; do sleep 0.1; done; /usr/bin/gpasswd "$@"',
    )
    fleet.profile("env: {STAGE: bad}\nusers: [student1]")
    with fleet.start("apply", "-y") as run:
        eventually(host.path("/run/paused").exists)
        os.killpg(run.pid, signal.SIGKILL)

    host.run(f"rm /usr/local/sbin/gpasswd /run/paused; flock {paths.LOCK} true")

    assert fleet.ssh(host, "echo in$STAGE") == "in\n"
    assert "undone, as logins failed" in fleet.run("history").out


def test_a_login_shell_that_never_worked_blocks_nothing(fleet, host):
    put(host, "/etc/profile.d/gate.sh", '[ "$USER" != nobody ] || exit 1\n')
    fleet.profile("env: {A: b}")
    result = fleet.apply()
    assert result.targets == [paths.SHELL, paths.ENVIRONMENT] and "only SSH was tried" in result.out
    assert fleet.ssh(host, "echo $A") == "b\n"


def test_search_paths_keep_what_they_stand_for_when_unset(fleet, host):
    fleet.profile(
        "prepend: {PATH: [/opt/old], MANPATH: [/opt/man], XDG_DATA_DIRS: [/opt/share]}", name="base"
    )
    fleet.profile("extends: base\nprepend: {PATH: [/opt/new]}")
    fleet.apply()

    path, *others = host.run("su - student1 -c 'echo $PATH $MANPATH $XDG_DATA_DIRS'").split()

    assert path.startswith("/opt/new:/opt/old:/usr")
    assert others == ["/opt/man:", "/opt/share:/usr/local/share:/usr/share"]


@pytest.mark.parametrize(
    ("cards", "text", "gone"),
    [
        (["gfx1031"], "fixes: [gfx-override]\nenv: {A: b}", "HSA_OVERRIDE"),
        (["gfx1036", "gfx1030"], "fixes: [hide-igpu]\nenv: {A: b}", "ROCR_VISIBLE"),
        (["gfx1030"], "fixes: [rocforge-tuning]\nenv: {A: b}", "ROCFORGE"),
        (
            ["gfx1010"],
            "env: {A: b, HSA_OVERRIDE_GFX_VERSION: 10.3.0}\naccept_risk: [HSA_OVERRIDE_GFX_VERSION]",
            "HSA_OVERRIDE",
        ),
    ],
    ids=["an override", "a mask", "tuning", "a risk accepted for another card"],
)
def test_a_rollback_leaves_out_what_would_harm_a_new_card(lab, fleet, cards, text, gone):
    (host,) = lab.add(cards)
    fleet.enlist([host])
    fleet.profile(text, gpu=cards[-1])
    fleet.apply()
    fleet.profile("env: {A: c}", gpu=cards[-1])
    fleet.apply()
    fleet.run("rollback", "-y")
    assert gone in text_of(host, paths.ENVIRONMENT), "on the same card, all of it comes back"
    fleet.apply("--retry")
    swap_gpus(host, "gfx1100")

    result = fleet.json("rollback", "-y")

    assert "is left out of that generation" in result.out and result.host["generation"] == 1
    assert gone not in text_of(host, f"{paths.ENVIRONMENT} {paths.SHELL}")
    assert fleet.ssh(host, "echo $A") == "b\n"


def test_a_rollback_does_not_bring_back_a_hand_made_line_that_would_harm_the_card(fleet, host):
    put(host, "/etc/profile.d/rocm.sh", "export HSA_OVERRIDE_GFX_VERSION=10.3.0\n")
    fleet.profile("fixes: [gfx-override]")
    fleet.apply()
    swap_gpus(host, "gfx90a")
    fleet.profile("adopt: [/etc/profile.d/rocm.sh]", gpu="gfx90a")
    fleet.apply()

    assert "rocm.sh:1 stays commented out" in fleet.run("rollback", "-y").out
    assert host.run("su - student1 -c 'echo $HSA_OVERRIDE_GFX_VERSION'") == "\n"
