"""`power_cap`. The cards are made up; the udev rule is read by the real udevadm."""

import re
import shutil

import pytest

from lab.hardware import make_sysfs
from rocmfleet.plan.mechanisms.power_cap import RULES
from tests.support.acts import text_of
from tests.support.fleet import fingerprint

FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"


def cap_file(address=FIRST):
    return f"$(echo /sys/bus/pci/devices/{address}/hwmon/*/power1_cap)"


def watts(host, address=FIRST):
    return int(host.run(f"cat {cap_file(address)}")) // 1_000_000


def announce(host, action, address=FIRST):
    """Do what udevd does when the kernel announces a card: `udevadm test` only lists the programs."""
    listing = host.run(
        f"SYSTEMD_DEVICE_VERIFY_SYSFS=0 udevadm test --action={action} /sys/bus/pci/devices/{address} 2>&1"
    )
    for command in set(re.findall(r"(?m)^\s*RUN\{program\} : (.*power1_cap.*)$", listing)):
        host.run(command)


def test_it_is_live_at_once_kept_across_boots_verified_and_restored(fleet, host):
    host.run(f"echo 200000000 > {cap_file()}")
    before = fingerprint(host)
    fleet.profile("power_cap: 180")
    assert "-200 W\n    +180 W" in fleet.run("plan").out
    assert watts(host) == 200

    applied = fleet.apply()

    assert (applied.host["state"], applied.host["reboot"], watts(host)) == ("ok", False, 180)
    assert fleet.json("verify").checks[f"power cap of {FIRST}"] == "passed"
    for action in ("add", "bind"):
        host.reset()
        assert watts(host) == 211
        announce(host, action)
        assert watts(host) == 180
    fleet.assert_converged()

    fleet.profile("power_cap: 170")
    fleet.pyinfra("-y")
    assert watts(host) == 170
    fleet.run("rollback", "-y")
    assert watts(host) == 180
    fleet.run("remove", "-y")
    assert (watts(host), fingerprint(host)) == (200, before)


def test_drift_fails_verify_and_somebody_elses_cap_outlives_remove(fleet, host):
    fleet.profile("power_cap: 180")
    fleet.apply()
    host.run(f"echo 190000000 > {cap_file()}")
    assert fleet.json("verify", status=1).checks[f"power cap of {FIRST}"] == "failed"
    assert (fleet.apply().targets, watts(host)) == ([f"power cap of {FIRST}"], 180)

    host.run(f"echo 195000000 > {cap_file()}")
    fleet.run("remove", "-y")

    assert (watts(host), text_of(host, RULES)) == (195, "")


@pytest.mark.parametrize("asked", [149, 243])
def test_a_cap_outside_the_cards_limits_is_refused(fleet, host, asked):
    fleet.profile(f"power_cap: {asked}\nenv: {{A: b}}")
    assert "takes 150 W to 242 W" in fleet.run("apply", "-y", status=1).out
    assert (watts(host), fleet.ssh(host, "echo $A")) == (211, "\n")


def test_only_the_cards_that_the_profile_is_for_are_capped(lab, fleet):
    mixed, apu = lab.add(["gfx1031", "gfx1100", "gfx1036"], ["gfx1036"])
    fleet.enlist([mixed, apu])
    fleet.profile("power_cap: 180", gpu="rdna2")

    result = fleet.apply(status=1)

    assert result.states == {mixed.name: "ok", apu.name: "refused"}
    assert "offers no power cap" in result.out
    announce(mixed, "add", SECOND)
    assert (watts(mixed), watts(mixed, SECOND)) == (180, 211)


def test_a_cap_that_the_card_rejects_is_not_kept_for_the_next_boot(fleet, host):
    host.run(f"mount --bind -o ro {cap_file()} {cap_file()}")
    fleet.profile("power_cap: 180")
    assert "did not take a cap of 180 W" in fleet.run("apply", "-y", status=1).out
    assert text_of(host, RULES) == ""
    fleet.run("remove", "-y")


def test_a_cap_that_cannot_be_read_is_never_a_pass(fleet, host):
    fleet.profile("power_cap: 180")
    fleet.apply()
    host.run(f"echo > {cap_file()}")
    assert fleet.json("status", status=3).checks[f"power cap of {FIRST}"] == "not-checked"

    assert "may still have ours" in fleet.run("remove", "-y", status=1).out
    host.run(f"echo 180000000 > {cap_file()}")
    fleet.run("remove", "-y")
    assert watts(host) == 211


def test_cards_that_were_capped_by_hand_keep_that_cap(lab, fleet):
    (host,) = lab.add(["gfx1031", "gfx1031"])
    fleet.enlist([host])
    host.run(f"echo 180000000 | tee {cap_file()} {cap_file(SECOND)}")
    fleet.profile("power_cap: 180")
    fleet.apply()

    fleet.run("remove", "-y")

    assert (watts(host), watts(host, SECOND)) == (180, 180)


def refit(host, *cards):
    shutil.rmtree(host.folder / "sys")
    make_sysfs(host.folder / "sys", cards)
    host.reset()


def test_a_card_that_is_swapped_in_or_added_is_checked_and_gets_its_own_cap_back(fleet, host):
    host.run(f"echo 240000000 > {cap_file()}")
    fleet.profile("power_cap: 180", gpu="rdna2")
    fleet.apply()
    refit(host, "gfx1032", "gfx1031")
    announce(host, "add", SECOND)

    checks = fleet.json("verify", status=1).checks

    assert (checks[f"power cap of {FIRST}"], checks[f"power cap of {SECOND}"]) == ("failed", "passed")
    fleet.apply()
    fleet.run("remove", "-y")
    assert (watts(host), watts(host, SECOND)) == (211, 211)


def test_a_host_without_udev_is_not_called_ok(fleet, host):
    host.run("rm $(command -v udevadm)")
    fleet.profile("power_cap: 180")
    assert "will not outlast this boot" in fleet.run("apply", "-y", status=1).out


def test_a_way_back_leaves_out_a_cap_that_the_card_no_longer_takes(fleet, host):
    for asked in (230, 180):
        fleet.profile(f"power_cap: {asked}")
        fleet.apply()
    host.run(f"echo 220000000 > {cap_file()}_max")

    assert "left out of that generation" in fleet.run("rollback", "-y").out
    assert (watts(host), text_of(host, RULES)) == (211, "")


def test_the_operation_and_a_saved_snapshot(fleet, host):
    fleet.write(
        "mine.py",
        "from rocmfleet import operations\noperations.power_cap(watts=160)\noperations.initramfs()\n",
    )
    fleet.pyinfra("-y", deploy="mine.py")
    fleet.profile()
    fleet.run("status", "--save=saved", status=3)
    fleet.profile("power_cap: 175")

    assert watts(host) == 160
    assert fleet.json("plan", "--from=saved").host == fleet.json("plan").host
