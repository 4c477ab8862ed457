"""Kill something in the middle of a change, at a seeded point, and see that nothing is lost."""

import json
import os
import random
import re
import signal
import time

import pytest

from rocmfleet.host import paths
from tests.support import archives
from tests.support.acts import QUICK_IMAGE
from tests.support.fleet import fingerprint

COMMANDS = ("apply", "rollback", "remove", "rollout")
BLOWS = ("control process", "connection", "host")
OLD = "module_options: {amdgpu: {noretry: 1}}\nenv: {STAGE: old}\n"
NEW = "module_options: {amdgpu: {noretry: 0}}\nenv: {STAGE: new}\nusers: [student1]\nservices: [ollama]\nonnx: {mode: auto}\nadopt: [/etc/modprobe.d/hand.conf]\n"
MANAGED = (
    *paths.OWNED,
    paths.ENVIRONMENT,
    "/etc/modprobe.d/hand.conf",
    paths.RUNTIME + "/" + archives.LIBRARY,
    f"{paths.UNITS}/ollama.service.d/{paths.UNIT_DROP_IN}",
)
PREPARE = (
    "echo 'options amdgpu cwsr_enable=0' > /etc/modprobe.d/hand.conf; echo KEEP=me > /etc/environment"
    + QUICK_IMAGE
)


def contents(host):
    return host.run(
        f"for file in {' '.join(MANAGED)}; do cat $file 2>/dev/null | sha256sum; done"
    ).splitlines()


def strike(host, process, blow):
    if blow == "control process":
        os.killpg(process.pid, signal.SIGKILL)
    elif blow == "connection":
        host.run("pkill -KILL -f '^sshd.*admin' || true")
    else:
        host.reset()


class Bench:
    """A host that can be put at the start of each command, and knows where each should end."""

    def __init__(self, fleet, host):
        self.fleet, self.host = fleet, host
        host.run(PREPARE)
        found = fingerprint(host), contents(host)
        self.profiles = OLD + archives.runtime(fleet, 1), NEW + archives.runtime(fleet, 2)
        old, new = self.go_to(0), self.go_to(1)
        self.ends = {
            "apply": (old, new),
            "rollout": (old, new),
            "rollback": (new, old),
            "remove": (new, found),
        }

    def go_to(self, index):
        self.fleet.profile(self.profiles[index])
        self.fleet.apply("--retry")
        return fingerprint(self.host), contents(self.host)

    def ready(self, command):
        self.go_to(0)
        if command in ("rollback", "remove"):
            self.go_to(1)
        self.fleet.profile(self.profiles[1])
        generation = self.state()["generations"][str(self.state()["current"])]
        extra = {"rollback": [f"--to={generation['parent']}"], "remove": []}.get(command, ["--retry"])
        return [command, "-y", *extra]

    def state(self):
        return json.loads(self.host.path(paths.STATE).read_text())

    def trial(self, command, blow, fraction):
        """Say whether the blow fell before the command had ended."""
        host, (start, end) = self.host, self.ends[command]
        arguments = self.ready(command)
        stamp = host.path(paths.STATE).stat().st_mtime_ns
        with self.fleet.start(*arguments) as process:
            while host.path(paths.STATE).stat().st_mtime_ns == stamp and process.poll() is None:
                time.sleep(0.001)
            # Most steps take a millisecond and the rebuild a second, so early moments are favoured.
            time.sleep((2.5 if command == "rollout" else 0.6) * fraction**3)
            landed = process.poll() is None
            while landed:
                try:
                    strike(host, process, blow)
                    break
                except (OSError, IndexError, RuntimeError):  # It is between two boots.
                    host.wait()
            assert "Traceback" not in process.communicate(timeout=300)[1]
        host.wait()

        for path, now, *allowed in zip(MANAGED, contents(host), start[1], end[1], strict=True):
            assert now in allowed, f"{path} is neither old nor new"
        assert "init\n" in host.run(f"flock -w 120 {paths.LOCK} lsinitramfs /boot/initrd.img-*")
        self.fleet.run(*arguments)
        assert settled(fingerprint(host), command) == settled(end[0], command)
        assert host.run("ls -A /boot | grep -c rocmfleet || true") == "0\n"
        return landed


def settled(lines, command):
    """Without gpasswd's own backups and locks, and the runtimes that other generations keep."""
    spare = r"/etc/(group|gshadow)[-+.]" + ("" if command == "remove" else "|/opt/rocmfleet/[0-9a-f]")
    return {line for line in lines if not re.search(spare, line)}


def run_trials(fleet, host, seed, landed_wanted):
    bench, chance, landed = Bench(fleet, host), random.Random(seed), 0
    while landed < landed_wanted:
        number = seed * landed_wanted + landed
        command, blow, fraction = COMMANDS[number % 4], BLOWS[number % 3], chance.random()
        print(command, blow, fraction)
        landed += bench.trial(command, blow, fraction)
    return landed


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_each_command_with_each_blow(fleet, host, seed):
    assert run_trials(fleet, host, seed, 6) == 6


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", range(2, 11))
def test_many_trials(fleet, host, seed):
    assert run_trials(fleet, host, seed, 24) == 24
