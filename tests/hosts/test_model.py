"""Long seeded sequences of runs, reboots, swapped cards and people's own edits lose and leak nothing.

The model is what the people wrote, and which profile each generation came from. After every step, all
that they wrote is still there, logins work, and whatever a run changed was in its report.
"""

import json
import random
import re

import pytest

from rocmfleet.host import paths
from tests.support import archives
from tests.support.acts import QUICK_IMAGE, as_student, make_venv, put, swap_gpus, text_of, torch_mark
from tests.support.fleet import fingerprint

SCRIPT, OPTIONS, VENV = "/etc/profile.d/hand.sh", "/etc/modprobe.d/hand.conf", "/home/student1/venv"
DROP_IN = f"{paths.UNITS}/ollama.service.d/{paths.UNIT_DROP_IN}"
OUR_NAMES = (paths.SHELL, paths.MODPROBE, paths.LINKER, paths.UDEV, DROP_IN)
# The files that a change to a target of another name writes.
WRITTEN_FOR = {"ldconfig": "/etc/ld.so.cache", "group video": "/etc/g", "group render": "/etc/g"}


class Model:
    def __init__(self, fleet, host, seed):
        self.fleet, self.host, self.chance = fleet, host, random.Random(seed)
        put(host, SCRIPT, "export HSA_XNACK=1\n")
        put(host, OPTIONS, "options amdgpu cwsr_enable=0\n")
        host.run(QUICK_IMAGE)
        make_venv(host)
        self.runtimes = [archives.runtime(fleet, mark) for mark in (1, 2)]
        self.card, self.venvs = "gfx1031", [VENV]
        self.written = {}
        """Each thing that a person wrote, and the paths under which it has to be found."""
        self.stages = {0: ""}
        self.edit_profile()

    def secret(self, *places):
        token = f"private{len(self.written)}x"
        self.written[token] = places
        return token

    def edit_profile(self):
        self.stage = str(self.chance.randrange(1000))
        optional = (
            "fixes: [gfx-override]\n",
            "users: [student1]\n",
            "services: [ollama]\n",
            f"adopt: [{SCRIPT}, {OPTIONS}, /etc/environment]\n",
            f"module_options: {{amdgpu: {{noretry: {self.chance.randrange(2)}}}}}\n",
            self.chance.choice(self.runtimes) + f"pythons: [{VENV}]\n",
        )
        chosen = "".join(part for part in optional if self.chance.random() < 0.55)
        self.fleet.profile(f"env: {{STAGE: '{self.stage}'}}\n{chosen}", gpu="[gfx1031, gfx1100]")

    def run(self, *arguments):
        """Run a command that changes the host, and hold it to its own report."""
        before = fingerprint(self.host)
        result = self.fleet.json(*arguments, "-y", status=None)
        assert "private" not in result.text
        assert result.host["state"] not in ("failed", "unreachable") or result.host["checks"], result.out
        told = tuple(WRITTEN_FOR.get(target, target) for target in result.targets)
        for line in before ^ fingerprint(self.host):
            path = re.search(r"/\S+", line)[0]
            is_their_folder = any(target.startswith(path + "/") for target in told)
            # An empty folder that we made goes with whichever run finds it empty.
            assert path.startswith(told) or is_their_folder or " d " in line, f"{path} is not in {told}"
        if result.status == 0:
            generation = result.host["generation"]
            if arguments[0] == "apply":
                self.stages[generation] = self.stage
            assert self.fleet.ssh(self.host, "echo $STAGE") == self.stages[generation] + "\n"
            if self.card == "gfx1100":
                assert "10.3.0" not in text_of(self.host, paths.ENVIRONMENT)
        elif arguments[0] == "apply" and result.targets:
            self.stages[result.host["generation"]] = self.stage
        return result

    def apply(self):
        self.edit_profile()
        if "Move it away" in self.run("apply", "--retry").out:
            self.clear_our_names()

    def clear_our_names(self):
        """As the refusal asks, the administrator moves their own files out of the way."""
        recorded = json.loads(text_of(self.host, paths.STATE) or '{"files": {}}')["files"]
        for path in set(OUR_NAMES) - set(recorded):
            self.host.run(f"[ ! -e {path} ] || mv --backup=numbered {path} /root")

    def rollback(self):
        self.run("rollback")

    def remove(self):
        assert self.run("remove").status == 0

    def reboot(self):
        self.host.reset()

    def swap_card(self):
        self.card = "gfx1100" if self.card == "gfx1031" else "gfx1031"
        swap_gpus(self.host, self.card)

    def add_to_environment(self):
        token = self.secret(paths.ENVIRONMENT)
        lines = text_of(self.host, paths.ENVIRONMENT).splitlines()
        lines.insert(self.chance.randint(0, len(lines)), f"THEIRS{len(self.written)}={token}")
        put(self.host, paths.ENVIRONMENT, "\n".join([*lines, ""]).encode())

    def add_to_adopted_file(self):
        path = self.chance.choice([SCRIPT, OPTIONS])
        self.host.run(f"echo '# {self.secret(path)}' >> {path}")

    def write_under_our_name(self):
        path = self.chance.choice(OUR_NAMES)
        token = self.secret(path, paths.ORIGINALS, "/root")
        self.host.run(f"mkdir -p $(dirname {path}); echo '# {token}' >> {path}")

    def put_file_among_ours(self):
        folders = [
            "/opt/rocmfleet/lab",
            "/etc/rocmfleet",
            "/boot/.rocmfleet-mine",
            DROP_IN.rpartition("/")[0],
        ]
        folders += self.host.run("ls -d /opt/rocmfleet/[0-9a-f]*/lib 2>/dev/null || true").split()
        path = f"{self.chance.choice(folders)}/notes{len(self.written)}"
        put(self.host, path, self.secret(path))

    def student_moves_their_environment(self):
        name = f"/home/student1/venv{len(self.venvs)}"
        self.venvs.append(name)
        if self.chance.random() < 0.5:
            as_student(self.host, f"cp -r {VENV} {name}")
        else:
            as_student(self.host, f"mv {VENV} {name}")
            make_venv(self.host)

    def student_writes_beside_ours(self):
        token = self.secret("/home/student1")
        torch = f"{VENV}/lib/python3.13/site-packages/torch"
        folder = f"{torch}/{self.chance.choice(['lib', '.rocmfleet-originals'])}"
        as_student(self.host, f"mkdir -p {folder}; echo {token} > {folder}/lib{len(self.written)}.so")

    def check(self):
        searches = (
            f"grep -rqs {token} {' '.join(places)} || echo {token}" for token, places in self.written.items()
        )
        assert self.host.run("\n".join(searches)) == "", "lost"
        assert self.fleet.ssh(self.host, "sudo echo in") == "in\n"
        assert all(torch_mark(self.host, venv) in (0, 1, 2) for venv in self.venvs[-2:] + self.venvs[:1])

    def step(self):
        weights = {
            self.apply: 8,
            self.rollback: 3,
            self.remove: 1,
            self.reboot: 1,
            self.swap_card: 1,
            self.add_to_environment: 2,
            self.add_to_adopted_file: 1,
            self.write_under_our_name: 2,
            self.put_file_among_ours: 2,
            self.student_moves_their_environment: 1,
            self.student_writes_beside_ours: 1,
        }
        (act,) = self.chance.choices(list(weights), list(weights.values()))
        print(act.__name__)
        act()
        self.check()


def run_sequence(fleet, host, seed, steps):
    model = Model(fleet, host, seed)
    for _ in range(steps):
        model.step()
    model.remove()
    model.check()
    assert host.run("grep -rlsE 'Managed by rocmfleet|(BEGIN |#)rocmfleet' /etc || true") == ""
    assert host.run("find /opt -name 'libhsa*'; id -nG student1") == "student1\n"
    assert torch_mark(host) == 0


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_nothing_is_lost(fleet, host, seed):
    run_sequence(fleet, host, seed, 40)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", range(2, 12))
def test_nothing_is_lost_in_a_long_sequence(fleet, host, seed):
    run_sequence(fleet, host, seed, 200)
