"""Several administrators, several names for one machine, and `rollback` over a fleet."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from lab.images import MIRROR
from rocmfleet.host import paths
from tests.support.acts import OPTION, having, put
from tests.support.fleet import Fleet, eventually

# The second run of the check, which is the one after the change, waits for /tmp/go.
PAUSING = """checks: {commands: {slow: '[ -z "$STAGE" ] || { touch /tmp/paused; until [ -e /tmp/go ]; do sleep 0.1; done; }'}}\n"""


def copy_of(fleet):
    root = shutil.copytree(
        fleet.root, fleet.root.with_name("other"), ignore=shutil.ignore_patterns(".rocmfleet")
    )
    return Fleet(root, fleet.ssh_config)


def git(fleet, *arguments):
    identity = ["-c", "user.name=admin", "-c", "user.email=admin@example.org"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=fleet.root, text=True).strip()


def commit(fleet, text):
    fleet.profile(text)
    git(fleet, "add", ".")
    git(fleet, "commit", "-qm", "A change")
    return git(fleet, "rev-parse", "HEAD")


def test_a_host_is_held_from_its_change_to_its_verdict(fleet, start):
    canary, other = start("gfx1031", "gfx1031")
    fleet.profile("env: {STAGE: new}\n" + PAUSING)
    colleague = copy_of(fleet)
    other.run("touch /tmp/go")
    with fleet.start("rollout", "-y") as first:
        eventually(canary.path("/tmp/paused").exists)
        try:
            second = colleague.json("rollout", "-y", status=3)
            assert "holds it" in second.out and not having([other], "STAGE")
            assert "holds this host" in colleague.run("rollback", "-y", status=1).out
        finally:
            canary.run("touch /tmp/go")
        first.communicate()
    assert first.returncode == 0 and not canary.path(paths.LEASE).exists()


def test_two_roll_outs_at_once_leave_the_change_in_place(fleet, host):
    for value in range(3):
        fleet.profile(f"env: {{A: '{value}'}}")
        runs = [fleet.start("rollout", "-y", "--json") for _ in range(2)]
        states = {json.loads(run.communicate()[0])["hosts"]["ws001"]["state"] for run in runs}
        assert having([host], f"A={value}") and states <= {"ok", "deferred"}


def test_the_lease_of_a_run_that_was_killed_is_taken_over_at_once(fleet, host):
    fleet.profile("env: {STAGE: new}\n" + PAUSING)
    with fleet.start("rollout", "-y") as first:
        eventually(host.path("/tmp/paused").exists)
        first.kill()
        host.run("touch /tmp/go")
        fleet.run("rollout", "-y")


@pytest.mark.parametrize("command", ["apply", "rollout"])
def test_a_stalled_run_loses_its_lease_and_undoes_nothing(fleet, host, command):
    failing = PAUSING.replace("done; }'", 'done; }; [ "$STAGE" != bad ]\'')
    fleet.profile("env: {STAGE: bad}\n" + failing)
    with fleet.start("rollout", "-y") as stalled:
        eventually(host.path("/tmp/paused").exists)
        os.kill(stalled.pid, signal.SIGSTOP)
        try:
            host.run(f"touch /tmp/go; sleep 1; touch -d '1 second ago' {paths.LEASE}")
            fleet.profile("env: {STAGE: good}\n" + failing)
            fleet.run(command, "-y")
        finally:
            os.kill(stalled.pid, signal.SIGCONT)
        assert "taken this host over" in stalled.communicate()[0]
    assert having([host], "STAGE=good")


@pytest.mark.parametrize("command", ["plan", "status", "apply -y", "rollout -y", "apply -y --parallel 1"])
def test_one_machine_under_two_names_is_refused(fleet, host, command):
    listed = [("ws001", {"profile": "lab"}), ("gpu1", {"profile": "lab", "ssh_hostname": "ws001"})]
    fleet.write("inventory/hosts.py", f"lab = {listed!r}\n")
    fleet.profile("env: {A: '1'}")
    result = fleet.json(*command.split(), status=1)
    assert set(result.states.values()) == {"refused"} and "gpu1 and ws001 are one machine" in result.out
    assert not host.path(paths.STATE).exists()


def test_a_checkout_that_is_behind_does_not_undo_a_change_unasked(fleet, host):
    git(fleet, "init", "-q")
    commit(fleet, "env: {A: '1'}")
    behind = copy_of(fleet)
    newer = commit(fleet, "env: {A: '2'}")
    fleet.run("rollout", "-y", "-m", "For the $(new) term")
    assert git(fleet, "status", "--porcelain") == ""
    entry = fleet.json("history").host["history"][0]
    assert (entry["commit"], entry["uncommitted"], entry["message"]) == (newer, False, "For the $(new) term")

    git(behind, "fetch", "-q", fleet.root)
    assert "would undo a colleague's change" in behind.run("plan").out
    for command in ("apply", "rollout"):
        assert "--overwrite" in behind.run(command, "-y", status=1).out
    behind.pyinfra("-y", status=1)
    assert having([host], "A=2")

    assert "would undo a colleague's change" in behind.run("rollout", given="y\n").out
    assert having([host], "A=1")
    fleet.apply()
    behind.apply("--overwrite")
    assert having([host], "A=1")


def test_parallel_limits_the_hosts_at_once(fleet, start):
    hosts = start(*["gfx1031"] * 3)
    fleet.profile(
        "checks: {commands: {slow: 'date +%s.%N > /tmp/times; sleep 1; date +%s.%N >> /tmp/times'}}"
    )
    fleet.run("verify", "--parallel", "1")
    times = [float(line) for host in hosts for line in host.run("cat /tmp/times").split()]
    assert times == sorted(times)


def test_rollback_is_finished_and_not_repeated(fleet, start):
    first, second = hosts = start("gfx1031", "gfx1031")
    for value in "12":
        fleet.profile(f"env: {{A: '{value}'}}")
        fleet.apply()
    second.power_off()
    fleet.run("rollback", "-y", status=1)
    second.power_on()
    second.wait()
    fleet.run("rollback", "-y")
    fleet.run("rollback", "-y")
    assert having(hosts, "A=1") == [first.name, second.name]


def test_rollback_spares_a_host_that_never_got_the_change(fleet, start):
    changed, spared = start("gfx1031", "gfx1031")
    fleet.profile("env: {A: '1'}")
    fleet.apply()
    fleet.profile("env: {A: '2'}")
    fleet.apply("--limit", changed.name)

    changed.power_off()
    assert "the last run did not change it" in fleet.run("rollback", "-y", status=1).out
    changed.power_on()
    changed.wait()
    fleet.run("rollback", "-y")
    assert len(having([changed, spared], "A=1")) == 2

    changed.power_off()
    assert "judged without ws001" in copy_of(fleet).run("rollback", given="n\n", status=1).err
    fleet.run("rollout", "-y", status=1)
    assert having([spared], "A=1"), "what an administrator rolled back goes no further"


def test_a_rerun_that_reaches_the_missed_hosts_is_the_same_run(fleet, start):
    _, late = hosts = start("gfx1031", "gfx1031")
    fleet.profile("env: {A: '1'}")
    late.power_off()
    fleet.run("rollout", "-y", status=1)
    late.power_on()
    late.wait()
    fleet.run("rollout", "-y")
    fleet.run("rollback", "-y")
    assert not having(hosts, "A=1")


def test_a_deploy_of_several_operations_is_one_run(fleet, host):
    steps = "from rocmfleet import operations\noperations.environment(env={'A': 1})\noperations.gpu_users(users=['student1'])"
    fleet.write("steps.py", steps)
    fleet.pyinfra("-y", deploy="steps.py")
    assert fleet.json("rollback", "-y").host["generation"] == 0


def test_going_back_with_a_package_of_any_name(fleet, start):
    (host,) = start("gfx1031", image=MIRROR)
    control = "Package: migraphx\nVersion: 1\nArchitecture: all\nMaintainer: x\nDescription: x\n"
    put(host, "/run/p/DEBIAN/control", control)
    host.run("dpkg-deb -b /run/p /run/p.deb; dpkg -i /run/p.deb")
    for value in "ab":
        fleet.profile(f"rocm: {{source: distro, packages: [migraphx]}}\nenv: {{A: {value}}}")
        fleet.apply()
    assert fleet.json("rollback", "-y").targets == [paths.SHELL, paths.ENVIRONMENT]


def test_status_tells_of_the_reboot_that_a_rollback_needs(fleet, host):
    fleet.profile(OPTION)
    fleet.run("rollout", "-y")
    fleet.run("rollback", "-y")
    assert fleet.json("status", status=1).host["reboot"]
