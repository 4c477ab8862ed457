"""The eight rules of docs/rollouts.md, and progress, over seeded fleets. The referee checks every step."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from rocmfleet.host.records import RejectionCause
from rocmfleet.rollout import undoing
from rocmfleet.rollout.positions import Standing
from tests.support.simulated_hosts import BOOT_HARMS, OTHER_HARMS, Profile, Workstation
from tests.support.simulated_runs import Run, World, new_stamp

MOST_HOSTS = 200
NIGHTS_TO_CONVERGE = 12


class Story:
    """One fleet: a good change, then one that may be bad, and everything that can happen meanwhile."""

    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self.harms = {}
        size = round(MOST_HOSTS ** chance.random())
        kinds = chance.choice([1, 1, 2, 3, 6, 18])
        self.hosts = [
            Workstation(f"ws{number:03}", f"gfx{chance.randrange(kinds)}", Profile("1"), self.harms)
            for number in range(size)
        ]
        self.world = World(self.hosts, chance)
        self.memories = [{}]
        if chance.random() < 0.25:
            self.memories.append({})  # A second administrator, with a fleet folder of their own.
        self.budget = chance.choice([0, 0, 0, 0, 1, 3])
        self.sizes = chance.choice(["1,25%,100%", "1,25%,100%", "100%", "10%"])
        self.restlessness = chance.choice([0, 0.02, 0.2])
        self.never_on = set()

    def some(self):
        share = self.chance.choice([0, 0, 0.1, 0.5, 1])
        return [host for host in self.hosts if self.chance.random() < share]

    def begin(self):
        for host in self.some():
            host.profile = replace(host.profile, adopt=f"/etc/profile.d/{host.name}.sh")
        way = self.chance.choice(["rollout", "apply", "untouched"])
        if way == "rollout":
            assert self.world.play(Run(self.world, self.memories[0])).has_proven_all
        elif way == "apply":
            self.world.apply(self.hosts)

    def age(self):
        chance = self.chance
        for host in self.some():
            host.log.append("[ 9.0] amdgpu: ring sdma0 timeout")
        for host in self.some() if chance.random() < 0.4 else ():
            host.old_trouble = chance.choice(["fails", "cannot run", "fault at boot"])
        for host in self.some() if chance.random() < 0.4 else ():
            host.flakiness = 0.1
        for host in self.some() if chance.random() < 0.3 else ():
            host.is_manual = True
        for host in self.hosts:
            if chance.random() < 0.03:
                host.is_on = False
                self.never_on.add(host.name)

    def make_change(self):
        chance = self.chance
        self.harm = chance.choice([""] * 4 + [*BOOT_HARMS, *OTHER_HARMS])
        self.only_on = chance.choice([None, None, "gfx0"])
        needs_boot = self.harm in BOOT_HARMS or chance.random() < 0.4
        self.world.edit_profiles(variable="2", option="0" if needs_boot else "")
        if self.harm:
            self.harms["0" if self.harm in BOOT_HARMS else "2"] = self.harm, self.only_on
        if chance.random() < 0.15:
            self.world.apply(self.some())

    def disturb(self, host):
        event = self.chance.choice(["power", "work", "work", "fault", "drift", "card"])
        if host.name in self.never_on or host.is_hung or host in self.world.booting:
            return
        if event == "power" and host.is_on:
            host.is_on = False
        elif event == "power":
            host.boot()
        elif event == "work":
            host.work = self.chance.choice(["", "login", "job"])
        elif event == "fault":
            host.log_students_fault()
        elif event == "drift":
            host.has_drifted = bool(host.state["current"])
        else:
            host.card += 1
            host.boot()

    def meanwhile(self):
        if self.chance.random() < self.restlessness:
            self.disturb(self.chance.choice(self.hosts))

    def run(self, memory, **options):
        return Run(self.world, memory, sizes=self.sizes, budget=self.budget, **options)

    def rough_night(self):
        chance = self.chance
        for host in self.some():
            self.disturb(host)
        if chance.random() < 0.1:  # An edit that leaves the settings as they are.
            self.world.edit_profiles(adopt=f"/etc/profile.d/{chance.randrange(100)}.sh")
        if self.harm in BOOT_HARMS and chance.random() < 0.2:  # An edit of the harmless half.
            self.world.edit_profiles(variable=f"2.{chance.randrange(100)}")
        self.world.leases_linger = chance.random() < 0.5
        runs = [
            self.run(chance.choice(self.memories), looks=chance.choice([0, 0, 3]))
            for _ in range(chance.choice([1, 1, 2]))
        ]
        self.world.play(*runs, meanwhile=self.meanwhile, interruptions=chance.choice([0, 0, 0.02, 0.1]))

    def harmed_by(self, memory):
        exposed = self.world.referee.exposed
        return {
            name
            for (owner, group), names in exposed.items()
            if owner == id(memory) and " 2" in group
            for name in names
        }

    def calm_night(self, night, **options):
        """Each host is free on every other night at least, and somebody reboots those that wait for it."""
        self.world.leases_linger = False
        for number, host in enumerate(self.hosts):
            host.flakiness = host.flakiness if night < 3 else 0
            if host.name not in self.never_on:
                if not host.is_on or (host.is_manual and host.option != host.live_option):
                    host.boot()
                host.work = ""
                if (number + night) % 2 and self.chance.random() < 0.3:
                    host.work, host.is_on = "job", self.chance.random() < 0.5
        return self.world.play(self.run(self.memories[0], **options))

    def is_everywhere(self):
        return all(
            host.desired == host.profile.desired
            and host.live_option == host.option
            and not host.state["unfinished"]
            for host in self.hosts
            if host.name not in self.never_on
        )

    def converge(self):
        """The administrator gives an option only where a report has asked for it."""
        options = {}
        for night in range(NIGHTS_TO_CONVERGE):
            views = self.calm_night(night, **options).schedule.views
            if self.is_everywhere():
                return options
            if any(view.standing == Standing.FAILED for view in views.values()):
                options["retry"] = True
            holding = (
                name for name, view in views.items() if view.standing in (Standing.OPEN, Standing.FAILED)
            )
            if any(self.world.hosts[name].old_trouble for name in holding):
                options["ignored"] = ("smoke", "kernel log")
        raise AssertionError("a good change did not reach every host")

    def roll_back(self):
        """Twice, with other hosts switched off each time. The ledger knows the last run."""
        changed = self.world.referee.last_changed
        last = max((run for run, _ in changed.values()), key=lambda run: run["time"], default=None)
        expected = {host.name: host.state["current"] for host in self.hosts}
        expected |= {name: before for name, (run, before) in changed.items() if run == last}
        for reached in (self.some(), self.hosts, self.hosts):
            states = {host.name: host.state for host in reached}
            for name, to in undoing.ways_back(states, last).items():
                rejection = {"cause": RejectionCause.ROLLBACK, "message": ""}
                self.world.hosts[name].begin_change(to, new_stamp(), rejection)
        assert {host.name: host.state["current"] for host in self.hosts} == expected, "7"

    def tell(self):
        """Answer with words for what happened."""
        self.begin()
        self.age()
        self.make_change()
        for _ in range(self.chance.randint(1, 5)):
            self.rough_night()
        happened = [self.harm or "good", *self.world.referee.counts]
        if self.harm and not self.only_on:
            for memory in self.memories:
                assert len(self.harmed_by(memory)) <= 1 or self.budget, f"2: {self.harmed_by(memory)}"
        elif not self.harm:
            happened += self.converge() or ["no option"]
        self.roll_back()
        return happened


def simulate(seeds):
    happened = Counter()
    for seed in seeds:
        try:
            happened.update(Story(seed).tell())
        except AssertionError as broken:
            raise AssertionError(f"seed {seed}: {broken}") from broken
    print(dict(happened))
    assert happened.keys() >= {*BOOT_HARMS, *OTHER_HARMS, "went back", "ignored", "no option"}


def test_some_fleets():
    simulate(range(400))


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("first", range(0, 10_000, 2_500))
def test_ten_thousand_fleets(first):
    simulate(range(first, first + 2_500))
