"""A good change is never undone, and a proof says only what was shown."""

import pytest

from rocmfleet.host import paths
from tests.support.acts import OPTION, SMOKE, allergic, as_student, detach, having, log, put, swap_gpus
from tests.support.fleet import shadow

# It fails in each run whose number is a line of /tmp/fail-at.
FLAKY = (
    """checks: {commands: {smoke: 'echo >> /tmp/runs; ! grep -qsx $(wc -l < /tmp/runs) /tmp/fail-at'}}\n"""
)
PAGE_FAULT = "[ 40.0] amdgpu: [gfxhub] page fault (src_id:0)\n[ 40.0] amdgpu:  in process python pid {0} thread python pid {0}"


def fail_in_runs(host, *numbers):
    host.run("rm -f /tmp/runs")
    put(host, "/tmp/fail-at", "".join(f"{number}\n" for number in numbers))


def during_the_change(host, text):
    """Log this while the change's login is proved, which is before any check."""
    put(host, "/run/fault", text + "\n")
    once = "grep -q STAGE /etc/environment && cat /run/fault >> /run/lab/kernel.log && rm /run/fault"
    shadow(host, "su", f'{once}\nexec /usr/bin/su "$@"')


@pytest.mark.parametrize("first", ["rollout", "apply"])
def test_mending_drift_never_goes_back(fleet, host, first):
    fleet.profile("fixes: [gfx-override]\n" + FLAKY)
    fleet.run(first, "-y")
    host.run(f"chmod 664 {paths.SHELL}")
    fail_in_runs(host, 1, 2, 3)
    assert fleet.roll_out(status=1).host["state"] == "failed"
    assert having([host], "10.3.0")


def test_a_host_that_fails_and_is_busy_at_the_second_try_is_reported_as_failed(fleet, host):
    smoke = 'test -z "$BAD" || { touch /tmp/failed; until test -e /tmp/taken; do sleep 0.1; done; false; }'
    fleet.profile(f"env: {{BAD: '1'}}\nchecks: {{commands: {{smoke: '{smoke}'}}}}")
    student = "until test -e /tmp/failed; do sleep 0.1; done; exec 3</dev/kfd; touch /tmp/taken; sleep 600"
    detach(host, student, "root")
    assert fleet.roll_out(status=1).host["state"] == "failed"
    assert having([host], "BAD")


def test_a_check_that_fails_once_undoes_nothing_and_proves_nothing(fleet, start):
    hosts = start("gfx1031", "gfx1031")
    fleet.profile("env: {STAGE: new}\n" + FLAKY)
    fail_in_runs(hosts[0], 2)

    assert fleet.roll_out(status=3).states == {"ws001": "unverified", "ws002": "changes-pending"}
    fleet.roll_out()
    assert len(having(hosts, "STAGE")) == 2


def test_going_back_passes_over_a_generation_that_never_booted(fleet, host):
    allergic(host, "echo 'amdgpu: ring gfx timeout' >> /run/lab/kernel.log")
    fleet.profile("env: {A: '1'}")
    fleet.roll_out()
    for value in range(2, 9):  # More than a host keeps.
        fleet.profile(OPTION + f"env: {{A: '{value}'}}")
        fleet.apply()
    assert fleet.roll_out(status=1).host["generation"] == 1


def test_a_fault_of_boot_settings_is_not_made_old_by_a_further_change(fleet, host):
    allergic(host, "echo 'amdgpu: ring gfx timeout' >> /run/lab/kernel.log")
    fleet.profile(OPTION)
    fleet.apply()
    host.reset()
    fleet.profile(OPTION + "env: {A: '1'}")
    assert fleet.roll_out(status=1).host["generation"] == 0


def test_a_fault_of_boot_settings_is_not_made_old_by_taking_them_off_and_on(fleet, host):
    allergic(host, "echo 'amdgpu: ring gfx timeout' >> /run/lab/kernel.log")
    fleet.profile(OPTION + "reboot: manual")
    fleet.roll_out(status=3)
    host.reset()
    fleet.roll_out(status=1)
    assert fleet.roll_out("--retry", status=1).host["state"] == "rolled-back"


def test_what_apply_left_in_working_order_is_where_a_host_goes_back_to(fleet, host):
    fleet.profile("fixes: [gfx-override]")
    fleet.apply()
    log(host, "amdgpu: ring gfx timeout")
    fleet.profile("fixes: [gfx-override]\nenv: {BAD: '1'}\n" + SMOKE)
    assert fleet.roll_out(status=1).host["generation"] == 1


def test_a_host_that_is_no_better_without_the_change_gets_it_again(fleet, host):
    fleet.profile("fixes: [gfx-override]\nchecks: {commands: {typo: 'false'}}")
    fleet.apply()
    assert "without this change too" in fleet.roll_out(status=1).out
    serial = host.run(f"grep -o '\"serial\": [0-9]*' {paths.STATE}")
    fleet.roll_out(status=1)
    assert having([host], "10.3.0") and having([host], serial.strip(), paths.STATE)


@pytest.mark.parametrize("owner", ["a student", "a process that has ended", "the system", "nobody"])
def test_whose_fault_in_the_kernel_log_it_is(fleet, host, owner):
    pid = {"a student": detach(host, "exec sleep 600"), "a process that has ended": 999999, "the system": 1}
    during_the_change(host, PAGE_FAULT.format(pid.get(owner, 0)))
    fleet.profile("env: {STAGE: new}")
    counts = owner in ("the system", "nobody")

    result = fleet.roll_out(status=int(counts))

    assert result.host["state"] == ("rolled-back" if counts else "ok")
    assert counts or "It does not count against the change" in result.out


def test_a_fault_of_a_check_counts_although_the_check_exits_0(fleet, host):
    host.run("chmod 666 /run/lab/kernel.log")
    put(host, "/opt/smoke", f'[ -z "$STAGE" ] || echo "{PAGE_FAULT.format("$$")}" >> /run/lab/kernel.log\n')
    fleet.profile("env: {STAGE: new}\nchecks: {commands: {smoke: sh /opt/smoke}}")
    assert fleet.roll_out(status=1).checks["kernel faults during the run"] == "failed"


@pytest.mark.parametrize(("reboot", "state"), [("when-idle", "rolled-back"), ("manual", "unverified")])
def test_under_new_boot_settings_a_process_that_has_ended_may_be_the_desktop(fleet, host, reboot, state):
    put(host, "/lab/fault", PAGE_FAULT.format(999999) + "\n")
    allergic(host, "cat /lab/fault >> /run/lab/kernel.log")
    fleet.profile(OPTION + f"reboot: {reboot}")
    if reboot == "manual":
        fleet.roll_out(status=3)
        host.reset()
    assert fleet.roll_out(status=None).host["state"] == state


def test_a_fault_from_before_the_change_is_only_reported(fleet, host):
    log(host, "amdgpu: ring gfx timeout")
    fleet.profile("env: {STAGE: new}")
    assert "From before the change" in fleet.roll_out().out


def test_a_students_dotfile_is_reported_and_undoes_nothing(fleet, host):
    as_student(host, "echo 'export MIOPEN_FIND_MODE=NORMAL' >> .profile")
    fleet.profile("env: {MIOPEN_FIND_MODE: FAST}\nchecks: {user: student1}")
    assert "the start-up files of student1" in fleet.roll_out().out

    as_student(host, """echo '[ -z "$STAGE" ] || export BAD=1' >> .profile""")
    fleet.profile("env: {STAGE: new}\n" + SMOKE.replace("checks: {", "checks: {user: student1, "))
    assert "only with the user's own start-up files" in fleet.roll_out(status=3).out
    assert having([host], "STAGE")


def test_a_proof_ends_with_the_boot_the_card_or_the_checks(fleet, host):
    fleet.profile("env: {STAGE: new}", gpu="rdna2")
    assert "Nothing ran on the GPU" in fleet.roll_out().out
    again = fleet.roll_out()
    assert "Nothing ran on the GPU" in again.out and "Proven earlier" in again.out and not again.err

    fleet.profile("env: {STAGE: new}\nchecks: {commands: {smoke: test ! -e /broken}}", gpu="rdna2")
    assert "Nothing ran on the GPU" not in fleet.roll_out().out
    host.run("touch /broken")
    for act in (host.reset, lambda: swap_gpus(host, "gfx1030")):
        act()
        assert fleet.roll_out(status=1).host["state"] == "failed"
    assert having([host], "STAGE")


def test_going_back_is_finished_once_the_host_is_free(fleet, host):
    allergic(
        host,
        "setsid sleep 600 3</dev/kfd >/dev/null 2>&1 & echo 'amdgpu: ring gfx timeout' >> /run/lab/kernel.log",
    )
    fleet.profile(OPTION)
    assert "which needs a reboot" in fleet.roll_out(status=1).out
    assert fleet.json("status", status=1).host["reboot"]

    host.run("pkill -f '^sleep 600'")

    assert not fleet.roll_out(status=1).host["reboot"]
    assert host.run("cat /sys/module/amdgpu/parameters/noretry") == "-1\n"


def test_a_hand_made_option_that_comes_back_asks_for_a_reboot(fleet, host):
    put(host, "/etc/modprobe.d/amdgpu.conf", "options amdgpu runpm=0\n")
    fleet.profile("adopt: [/etc/modprobe.d/amdgpu.conf]")
    fleet.roll_out()
    fleet.profile("")
    assert fleet.apply().host["reboot"]
