"""A bad change stops at one machine."""

import json

import pytest

from rocmfleet.host import paths
from tests.support.acts import OPTION, SMOKE, allergic, as_student, detach, having, log, put

THREE = ["gfx1031"] * 3
MIXED = ["gfx1031", "gfx1100", "gfx1031", "gfx90a"]
ANY = "[rdna2, rdna3, cdna2]"
BAD = "env: {BAD: '1'}\n" + SMOKE
TIMEOUT = "amdgpu: ring sdma0 timeout"


def break_rocminfo(host):
    put(host, "/opt/rocm/bin/rocminfo", "#!/bin/sh\necho HSA_STATUS_ERROR_INVALID_ISA; exit 1\n", "755")


def test_a_bad_change_harms_one_host_whatever_becomes_of_it(fleet, start):
    canary, *others = start(*MIXED)
    fleet.profile(BAD, gpu=ANY)

    first = fleet.roll_out(status=1)
    assert (first.hosts["ws001"]["state"], first.hosts["ws001"]["generation"]) == ("rolled-back", 0)
    fleet.roll_out("--limit", "ws002", status=3)
    canary.power_off()
    assert "the failure budget was spent by ws001" in fleet.roll_out(status=1).out
    fleet.profile(BAD + "users: [student1]", gpu=ANY)
    fleet.roll_out(status=1)
    assert not any(host.path(paths.STATE).exists() for host in others)

    fleet.profile("env: {GOOD: '1'}\n" + SMOKE, gpu=ANY)
    fleet.roll_out(status=1)
    assert len(having(others, "GOOD")) == 3


@pytest.mark.parametrize("canary_is", ["free", "busy", "off"])
def test_a_host_that_failed_goes_first_with_any_setting_that_it_failed_with(fleet, start, canary_is):
    spared, canary = start("gfx1100", "gfx1031")
    fleet.profile("env: {STAGE: '1', BAD: '1'}\n" + SMOKE, gpu=ANY)
    fleet.roll_out("--limit", canary.name, status=1)
    if canary_is == "busy":
        canary.run("setsid sleep 600 3</dev/kfd >/dev/null 2>&1 &")
    elif canary_is == "off":
        canary.power_off()
    fleet.profile("env: {STAGE: '2', BAD: '1'}\n" + SMOKE, gpu=ANY)
    fleet.roll_out(status=None)
    assert not spared.path(paths.STATE).exists()


def test_a_failure_outlasts_the_correction_of_that_hosts_own_profile(fleet, start):
    fleet.enlist(hosts := start("gfx1031", "gfx1031"), ["first", "lab"])
    fleet.profile(BAD, name="first")
    fleet.profile(BAD.replace("{BAD", "{SEAT: '2', BAD"))
    fleet.roll_out(status=1)
    fleet.profile(SMOKE, name="first")
    assert "ws001 failed with some of these settings" in fleet.roll_out(status=3).out
    hosts[0].power_off()
    fleet.roll_out(status=1)
    assert not hosts[1].path(paths.STATE).exists()
    assert fleet.roll_out("--retry", status=1).states["ws002"] == "rolled-back"


def test_a_ledger_that_cannot_be_written_is_still_read(fleet, start, tmp_path):
    canary, other = start("gfx1031", "gfx1031")
    fleet.profile(BAD)
    fleet.roll_out(status=1)
    canary.power_off()
    (fleet.root / ".rocmfleet").chmod(0o555)
    fleet.env["XDG_STATE_HOME"] = str(tmp_path / "state")
    unprivileged = ["--bounding-set=-dac_override", fleet.bin / "rocmfleet"]
    assert (
        "ws001 failed" in fleet.run(*unprivileged, "rollout", "-y", program="/usr/bin/setpriv", status=1).out
    )
    assert (tmp_path / "state").exists() and not other.path(paths.STATE).exists()


def test_a_canary_that_cannot_pass_holds_every_host_that_would_get_its_settings(fleet, start):
    hosts = start(*MIXED)
    for host in hosts:
        break_rocminfo(host)
    fleet.profile("env: {STAGE: new}", gpu=ANY)

    assert "--ignore-check rocminfo" in fleet.roll_out(status=1).out
    fleet.roll_out(status=1)
    assert having(hosts, "STAGE") == ["ws001"]

    ignoring = fleet.roll_out("--ignore-check", "rocminfo", "--limit", "ws001")
    assert "rocminfo" not in ignoring.checks and "It is ignored" in ignoring.out
    fleet.roll_out(status=1)
    assert having(hosts, "STAGE") == ["ws001"]

    fleet.roll_out("--ignore-check", "rocminfo")
    assert len(having(hosts, "STAGE")) == 4
    assert "`rocminf`" in fleet.roll_out("--ignore-check", "rocminf", status=1).err


def test_ignoring_the_check_that_a_host_went_back_for_offers_it_the_change_again(fleet, host):
    fleet.profile(BAD)
    fleet.roll_out(status=1)
    fleet.roll_out("--ignore-check", "smoke")
    assert having([host], "BAD")


def test_a_group_that_is_held_does_not_hold_another_change(fleet, start):
    stuck, other = start("gfx1031", "gfx1100")
    fleet.enlist([stuck, other], ["lab", "other"])
    fleet.profile("env: {A: '1'}\nchecks: {workloads: [tensors]}")
    fleet.profile(name="other", gpu="gfx1100")
    fleet.roll_out(status=3)
    fleet.profile("env: {B: '1'}", name="other", gpu="gfx1100")
    assert fleet.roll_out(status=3).states == {"ws001": "unverified", "ws002": "ok"}


def test_the_canary_is_a_healthy_idle_host(fleet, start):
    sick, ailing, in_use, healthy = hosts = start(*["gfx1031"] * 4)
    break_rocminfo(sick)
    log(ailing, TIMEOUT)
    detach(in_use, "exec sleep 600")
    fleet.profile(BAD)

    assert "without this change, it fails rocminfo" in fleet.roll_out(status=1).out
    assert [host for host in hosts if host.path(paths.STATE).exists()] == [healthy]


def test_a_host_whose_checks_cannot_run_is_no_canary(fleet, start):
    hosts = start(*THREE)
    for host in hosts:
        host.run("setsid sleep 600 3</dev/kfd >/dev/null 2>&1 &")
    fleet.profile(BAD)
    assert set(fleet.roll_out(status=3).states.values()) == {"deferred"}
    assert not having(hosts, "BAD")


def test_a_canary_without_the_checks_of_the_others_does_not_clear_them(fleet, start):
    fleet.enlist(hosts := start(*THREE), ["plain", "lab", "lab"])
    fleet.profile("env: {BAD: '1'}", name="plain")
    fleet.profile(BAD)
    fleet.roll_out("--waves", "100%", status=1)
    assert not hosts[2].path(paths.STATE).exists()


def test_adopt_users_and_serial_numbers_make_no_group(fleet, start):
    first, second = start("gfx1100 gfx1036", "gfx1036 gfx1100")
    fleet.enlist([first, second], ["lab", "other"])
    put(second, "/etc/profile.d/gpu.sh", "export HSA_ENABLE_SDMA=0\n")
    fleet.profile("devices: [gfx1100]", gpu="gfx1100")
    fleet.profile("devices: [gfx1100]\nusers: [student1]\nadopt: [/etc/profile.d/gpu.sh]", "other", "rdna3")
    waves = json.loads(fleet.json("rollout", "--dry", status=3).out)["waves"]
    assert [wave["name"] for wave in waves] == ["Canaries", "Wave 1"]
    assert not (fleet.root / ".rocmfleet").exists()


def test_a_host_that_never_came_back_stays_a_failure(fleet, start):
    canary, *others = start(*MIXED)
    allergic(canary, "sleep 900")
    fleet.profile(OPTION, gpu=ANY)
    fleet.roll_out("--reboot-timeout", "3s", status=1)

    for text, option in ((OPTION, "--retry"), (OPTION + "env: {A: '1'}", "--json")):
        fleet.profile(text, gpu=ANY)
        again = fleet.roll_out(option, status=1)
        assert (again.states["ws001"], "has not come back" in again.out) == ("failed", True)
    assert not any(host.path(paths.STATE).exists() for host in others)

    fleet.profile("env: {A: '1'}", gpu=ANY)
    assert list(fleet.roll_out(status=1).states.values()) == ["failed", "ok", "ok", "ok"]


@pytest.mark.parametrize(("text", "phrase"), [("{", "It is damaged"), ('{"format": 2}', "newer release")])
def test_a_ledger_that_cannot_be_read_stops_a_roll_out_and_nothing_else(fleet, host, text, phrase):
    fleet.profile("env: {A: '1'}")
    ledger = fleet.write(".rocmfleet/ledger.json", text)
    assert phrase in fleet.run("rollout", "-y", status=2).err
    fleet.apply()
    fleet.run("rollback", "-y")
    assert ledger.read_text() == text


def test_an_old_fault_in_the_log_excuses_no_new_one(fleet, start):
    hosts = start(*THREE)
    for host in hosts:
        log(host, TIMEOUT)
        allergic(host, f"echo '{TIMEOUT}' >> /run/lab/kernel.log")
    fleet.profile(OPTION)
    assert list(fleet.roll_out(status=1).states.values()).count("rolled-back") == 1
    assert not having(hosts, "noretry", paths.MODPROBE)


def test_a_check_that_the_change_keeps_from_running_holds_a_cleared_group(fleet, start):
    hosts = start(*THREE)
    put(hosts[1], "/usr/local/sbin/dmesg", "#!/bin/sh\n! grep -q STAGE /etc/environment\n", "755")
    fleet.profile("env: {STAGE: new}")
    assert "passed before the change, and cannot run now" in fleet.roll_out(status=3).out
    assert having(hosts, "STAGE") == ["ws001", "ws002"]


def test_what_apply_broke_is_not_an_old_fault(fleet, start):
    start(*THREE)
    fleet.profile("env: {GOOD: '1'}\n" + SMOKE)
    fleet.roll_out(status=0)
    fleet.profile(BAD)
    fleet.apply()

    result = fleet.roll_out(status=1)

    assert "Wave 1: ws002" in result.err
    assert {host["generation"] for host in result.hosts.values()} == {1}


@pytest.mark.parametrize("dotfile", ["exec bash", "unset BAD"])
def test_a_users_own_files_cannot_hide_the_change_from_its_checks(fleet, host, dotfile):
    as_student(host, f"echo '{dotfile}' >> .profile")
    fleet.profile(BAD.replace("checks: {", "checks: {user: student1, "))
    assert fleet.roll_out(status=1).host["state"] == "rolled-back"


def test_without_any_login_no_command_is_said_to_pass(fleet, host):
    fleet.profile(BAD)
    fleet.apply()
    put(host, "/etc/profile.d/zzz.sh", '[ "$(id -un)" = admin ] || exit 1\n')
    assert fleet.json("verify", status=3).checks["command smoke"] == "not-checked"
