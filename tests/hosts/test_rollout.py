"""Waves on the namespace lab."""

import contextlib
import json
import signal
import subprocess
import sys
import time

import pytest

from rocmfleet.host import paths
from tests.support.acts import OPTION, boot_id, text_of
from tests.support.fleet import BIN, ROOT, eventually, fingerprint, shadow

NORETRY = "cat /sys/module/amdgpu/parameters/noretry"
# Made-up hardware that faults when noretry is 0.
ALLERGIC = """echo 'if [ "$(cat /sys/module/amdgpu/parameters/noretry)" = 0 ]; then
    echo "[ 5.0] amdgpu: ring gfx_0.0.0 timeout" >> /run/lab/kernel.log; fi' > /lab/quirk.sh"""


@contextlib.contextmanager
def logged_in(lab, host):
    command = ["ssh", "-tt", "-F", lab.ssh_config, "-l", "student1", host.name, "echo in; exec cat"]
    with subprocess.Popen(command, stdin=-1, stdout=-1) as session:
        session.stdout.readline()
        try:
            yield
        finally:
            session.kill()


def touched(host):
    return host.path(paths.STATE).exists()


@pytest.mark.slow
def test_forty_hosts_with_a_profile_that_fails_on_one_gpu_type(lab, fleet):
    hosts = lab.add(*[["gfx1031"], ["gfx1100"], ["gfx1010"], ["gfx90a"]] * 10)
    fleet.enlist(hosts)
    rdna1, off, busy = hosts[2::4], [hosts[0], hosts[21]], hosts[1]
    for host in rdna1:
        host.run(ALLERGIC)
    for host in off:
        host.power_off()
    fleet.profile(OPTION, gpu="[rdna1, rdna2, rdna3, cdna2]")
    found = fingerprint(rdna1[0])

    with logged_in(lab, busy):
        dry = json.loads(fleet.json("rollout", "--dry", status=1).out)["waves"]
        assert dry[0]["hosts"] == {"ws003": "apply, reboot, verify"}
        assert [len(wave["hosts"]) for wave in dry] == [1, 2, 1, 1, 10, 23]
        assert dry[-1]["hosts"]["ws002"] == "deferred: student1 is logged in"

        first = fleet.json("rollout", "-y", status=1)
        assert first.states["ws003"] == "rolled-back"
        assert "which passes its checks" in first.out
        assert (fingerprint(rdna1[0]), rdna1[0].run(NORETRY)) == (found, "-1\n")
        assert [host.name for host in hosts if host not in off and touched(host)] == ["ws003"]

        fleet.run("rollout", "-y", status=1)
        assert sum(touched(host) for host in hosts if host not in off) == 1

        fleet.enlist(hosts, ["mended" if host in rdna1 else "lab" for host in hosts])
        fleet.profile("fixes: [no-svm]", name="mended", gpu="rdna1")
        second = fleet.json("rollout", "-y", status=1).states
    assert {name: state for name, state in second.items() if state != "ok"} == {
        "ws001": "unreachable",
        "ws002": "deferred",
        "ws022": "unreachable",
    }
    assert not touched(busy)
    assert hosts[-1].run(NORETRY) == "0\n"


def test_a_fault_that_the_host_already_had_is_not_ours(lab, fleet):
    sick, healthy = hosts = lab.add(["gfx1031"], ["gfx1031"])
    fleet.enlist(hosts)
    sick.run(
        "echo 'echo \"amdgpu: ring sdma0 timeout\" >> /run/lab/kernel.log' > /lab/quirk.sh; sh /lab/quirk.sh"
    )
    fleet.profile(OPTION)

    result = fleet.json("rollout", "-y", status=1)

    assert result.states == {"ws001": "failed", "ws002": "ok"}
    assert "without this change too" in result.out
    assert sick.run(NORETRY) == healthy.run(NORETRY) == "0\n"


def test_a_canarys_own_command_stops_the_run(lab, fleet):
    fleet.enlist(hosts := lab.add(["gfx1031"], ["gfx1031"]))
    fleet.profile("""env: {STAGE: bad}\nchecks: {commands: {project: 'test -z "$STAGE"'}}""")

    assert fleet.json("rollout", "-y", status=1).states == {
        "ws001": "rolled-back",
        "ws002": "changes-pending",
    }
    assert not touched(hosts[1])


@pytest.mark.parametrize(
    ("setup", "text", "reason"),
    [
        ("echo 'root UUID=1 none luks' > /etc/crypttab", "", "root needs a passphrase"),
        ("true", "reboot: manual", "reboot: manual"),
    ],
)
def test_a_host_that_needs_a_person_is_changed_and_left_to_them(fleet, host, setup, text, reason):
    host.run(setup)
    fleet.profile(OPTION + text)
    boot = boot_id(host)

    assert reason in fleet.json("rollout", "-y", status=3).out
    assert boot_id(host) == boot
    host.reset()
    assert fleet.json("rollout", "-y").checks["amdgpu.noretry"] == "passed"


@pytest.mark.parametrize("name", ["ws001", "@local"])
def test_the_control_machine_is_never_rebooted(lab, fleet, name):
    """rocmfleet runs on the lab host itself here, so `@local` is that host too."""
    (host,) = lab.add(["gfx1031"], shared=[ROOT, sys.prefix, sys.base_prefix, fleet.root])
    for part in ("key", "known_hosts", "ssh_config"):
        host.run(
            f"mkdir -p {lab.folder}; umask 077; cat > {lab.folder}/{part}", (lab.folder / part).read_bytes()
        )
    fleet.enlist([name])
    fleet.profile(OPTION)
    boot = boot_id(host)

    said = host.run(f"{BIN}/rocmfleet -C {fleet.root} rollout -y 2>&1 || echo status $?")

    assert "it is the machine that this runs on" in said and "status 3" in said
    assert boot_id(host) == boot
    assert text_of(host, paths.MODPROBE).startswith("# Managed")


def test_a_run_on_the_host_itself_is_not_judged_by_its_own_older_login(lab, fleet):
    (host,) = lab.add(["gfx1031"], shared=[ROOT, sys.prefix, sys.base_prefix, fleet.root])
    fleet.enlist(["@local"])
    fleet.profile("env: {STAGE: new}")

    said = host.run(f"SSH_CONNECTION='a 1 b 22' {BIN}/rocmfleet -C {fleet.root} rollout -y")

    assert "1 host: 1 ok" in said
    assert "proven" in host.run("cat /root/.local/state/rocmfleet/*/ledger.json"), "the folder is read-only"


def test_wait_picks_up_a_host_that_comes_on_and_says_why_once(fleet, host):
    fleet.profile("env: {STAGE: new}")
    host.power_off()
    with fleet.start("rollout", "-y", "--wait=20s") as rollout:
        assert "s: switched off" in eventually(
            lambda: "Waiting" in (line := rollout.stderr.readline()) and line
        )
        time.sleep(2.5)
        host.power_on()
        assert "Waiting" not in rollout.stderr.read()
    assert (rollout.returncode, fleet.ssh(host, "echo $STAGE")) == (0, "new\n")


def test_wait_keeps_trying_a_busy_host(fleet, host):
    fleet.profile(OPTION)
    with subprocess.Popen(host.command("exec 3</dev/kfd; echo; exec cat"), stdin=-1, stdout=-1) as job:
        job.stdout.readline()
        with fleet.start("rollout", "-y", "--wait=1m") as rollout:
            eventually(lambda: "Waiting for ws001" in rollout.stderr.readline())
            job.communicate()
            assert "the GPU is in use by cat" in rollout.communicate()[0]
    assert (rollout.returncode, host.run(NORETRY)) == (0, "0\n")


def test_through_a_jump_host_with_password_sudo_and_a_late_gpu(lab, fleet):
    _, host = lab.add(["gfx1031"], ["gfx1031"])
    lab.ssh_config.write_text("Host ws002\n  ProxyJump ws001\n" + lab.ssh_config.read_text())
    host.run("""
        echo admin:sesame | chpasswd; echo 'admin ALL=(ALL) ALL' > /etc/sudoers.d/admin
        echo 'node=/sys/class/kfd/kfd/topology/nodes/1; mv $node /sys/late; (sleep 4; mv /sys/late $node) &' > /lab/quirk.sh""")
    fleet.enlist([host])
    fleet.env["ROCMFLEET_SUDO_PASSWORD"] = "sesame"
    fleet.profile(OPTION)

    result = fleet.json("rollout", "-y")

    assert result.checks["driver"] == result.checks["amdgpu.noretry"] == "passed"
    assert "waiting for the GPU" in result.err


@pytest.mark.parametrize(
    ("script", "phrase"), [("true", "its boot id is unchanged"), ("echo not today >&2; exit 1", "not today")]
)
def test_a_reboot_that_does_not_happen_is_a_failure(fleet, host, script, phrase):
    shadow(host, "reboot", script)
    fleet.profile(OPTION)
    result = fleet.json("rollout", "-y", "--reboot-timeout=4s", status=1)
    assert (result.host["state"], phrase in result.out) == ("failed", True)


def test_after_ctrl_c_a_rerun_still_blames_and_restores_the_canary(lab, fleet):
    canary, other = hosts = lab.add(["gfx1010"], ["gfx1010"])
    fleet.enlist(hosts)
    canary.run(ALLERGIC)
    fleet.profile(OPTION, gpu="rdna1")
    with fleet.start("rollout", "-y") as rollout:
        eventually(lambda: "rebooting" in rollout.stderr.readline())
        eventually(
            lambda: (
                "0"
                in subprocess.run(
                    ["ssh", "-F", lab.ssh_config, "ws001", NORETRY],
                    capture_output=True,
                    text=True,
                    check=False,
                ).stdout
            )
        )
        rollout.send_signal(signal.SIGINT)
        assert "Traceback" not in rollout.communicate()[1]
    assert rollout.returncode == 130

    assert fleet.json("rollout", "-y", status=1).states["ws001"] == "rolled-back"
    assert not touched(other)


@pytest.mark.parametrize(
    "lost", ["/sys/devices/virtual/kfd", "/sys/devices/virtual/kfd /sys/bus/pci/devices"]
)
def test_a_gpu_that_does_not_come_back_takes_the_host_all_the_way_back(fleet, host, lost):
    host.run(f"echo '[ $({NORETRY}) != 0 ] || rm -r {lost}' > /lab/quirk.sh")
    fleet.profile(OPTION + "devices: [gfx1031]")

    assert fleet.json("rollout", "-y", "--gpu-timeout=1s", status=1).host["state"] == "rolled-back"

    assert host.run(NORETRY) == "-1\n"
    assert fleet.json("status", status=1).host["generation"] == 0


def test_a_job_that_starts_during_the_change_stops_the_reboot(fleet, host):
    start_job = "setsid sleep 600 3</dev/kfd >/dev/null 2>&1 &"
    shadow(host, "update-initramfs", f'{start_job}\nexec /usr/sbin/update-initramfs "$@"')
    fleet.profile(OPTION)
    boot = boot_id(host)

    assert "Deferred: the GPU is in use by sleep" in fleet.json("rollout", "-y", status=3).out
    assert boot_id(host) == boot


def test_a_canary_that_could_not_run_its_workloads_proves_nothing(lab, fleet):
    fleet.enlist(hosts := lab.add(["gfx1031"], ["gfx1031"]))
    fleet.profile("env: {A: b}\nchecks: {workloads: [tensors]}")

    result = fleet.json("rollout", "-y", status=3)

    assert result.states == {"ws001": "unverified", "ws002": "changes-pending"}
    assert not touched(hosts[1])
