"""Runs of the real state machine over made-up workstations, and a referee who knows what is true of them."""

import itertools
from collections import Counter, defaultdict
from dataclasses import replace

from rocmfleet.host.errors import DeferredError, HostError, RefusedError, UnreachableError
from rocmfleet.host.store import bookkeeping, generations
from rocmfleet.plan.model.results import Result
from rocmfleet.rollout import verdicts, waves
from rocmfleet.rollout.gate import Rules
from rocmfleet.rollout.positions import Standing
from rocmfleet.rollout.schedule import Schedule
from rocmfleet.rollout.steps import Change, Examine, GoBack, Look, Reboot, Record, Reply, Verify
from rocmfleet.rollout.turn import Turn
from rocmfleet.rollout.views import Obstacles, View, rejection_of

clock = itertools.count(1)


def new_stamp():
    time = next(clock)
    return {"id": f"run {time}", "time": time}


class Referee:
    """Holds each step to the rules, from what really happened and not from what the machine believes."""

    def __init__(self):
        self.passed_groups = set()
        self.passes = set()
        self.sound = defaultdict(lambda: {0})
        """For each host, the generations that were seen in effect with no check failing."""
        self.proven = defaultdict(lambda: {0})
        self.exposed = defaultdict(set)
        """The hosts that the runs of one control machine have given a group's change."""
        self.givers = defaultdict(set)
        self.lost = defaultdict(set)
        self.last_changed = {}
        """For each host, the last run that gave it a generation, and the one that it had before."""
        self.counts = Counter()

    def saw_checks(self, host, checks, ignored):
        results = {check.result for check in checks if not verdicts.is_ignored(check.name, ignored)}
        telling = {check.result for check in checks if check.name != "kernel log" or host.option}
        if not results & telling & {Result.FAILED, Result.AWAITING_REBOOT}:
            self.sound[host.name].add(host.state["current"])
        if results == {Result.PASSED} and host.desired == host.profile.desired:
            assert ignored or not host.harm_of(host.option), (
                "1: a fault of the change was taken for an old one"
            )
            self.passed_groups.add(host.target.group)
            self.passes.add((host.name, host.boot_id, host.card, host.profile))

    def saw_view(self, host, view):
        if view.standing == Standing.PROVEN:
            assert (host.name, host.boot_id, host.card, host.profile) in self.passes, "5: a proof of nothing"

    def exposing(self, run, host, value):
        """A run is about to give a host a value of a setting. It counts if the host has never had that."""
        group, source = host.target.group, id(run.memory)
        earlier, givers = self.exposed[source, group], self.givers[host.name, group]
        if value and value not in host.has_had and not any(map(host.harm_of, host.has_had)):
            is_free = group in self.passed_groups or run.schedule.rules.retry or givers - {source}
            assert is_free or earlier <= {host.name}, f"1: {host.name} after {earlier}"
            earlier.add(host.name)
        givers.add(source)

    def changing(self, run, host):
        last = self.last_changed.get(host.name)
        if not last or last[0] != run:
            self.last_changed[host.name] = run, host.state["current"]

    def went_back(self, host):
        if host.name in self.last_changed:
            self.last_changed[host.name] = self.last_changed[host.name][0], host.state["current"]

    def going_back(self, host, to, *, is_mending):
        current = host.state["current"]
        if to == current:
            return
        self.counts["went back"] += 1
        assert not is_mending, "4: mending drift went back"
        assert current not in self.proven[host.name], "4: a proven change was undone"
        assert to in self.sound[host.name], "4: it went back to a generation that had never passed"
        assert to >= max(self.proven[host.name]), "4: it went back too far"
        is_harmed = host.harm_of(host.variable) or host.harm_of(host.option)
        assert is_harmed or host.flakiness or host.old_trouble, "4: a good change was undone"


class Run:
    """One `rollout`, as a generator that pauses wherever something else could happen."""

    def __init__(self, world, memory, *, sizes="1,25%,100%", budget=0, ignored=(), retry=False, looks=0):
        self.world, self.referee, self.memory, self.looks = world, world.referee, memory, looks
        profiles = {host.name: host.profile.digest for host in world.hosts.values()}
        rules = Rules(profiles, tuple(waves.sizes(sizes, len(profiles))), budget, ignored, retry)
        self.schedule, self.stamp = Schedule(rules, memory), new_stamp()
        self.absent, self.waves, self.is_alive = set(), [], True

    def holds_against(self, host):
        """Whether another run's lease keeps this one out. A dead run's lasts a while on another machine."""
        other = host.lease
        return (
            other
            and other is not self
            and (other.is_alive or (other.memory is not self.memory and self.world.leases_linger))
        )

    def view(self, host, *, may_retry, retry=False):
        rejection = None if retry else rejection_of(host.state, host.target, gpus_up=host.gpus_up)
        if rejection and may_retry and self.schedule.may_retry(rejection):
            rejection = None
        has_settings, unfinished = host.desired == host.profile.desired, bool(host.state["unfinished"])
        needs_reboot = (host.option if rejection else host.profile.option) != host.live_option
        ignored = self.schedule.rules.ignored
        is_wanted = host.work == "job" and not verdicts.is_ignored("command " + host.profile.command, ignored)
        obstacles = Obstacles(
            temporary="somebody is there" if host.work and needs_reboot and not host.is_manual else "",
            permanent="it is manual" if needs_reboot and host.is_manual else "",
            gpu_holders="a job runs" if is_wanted else "",
            is_in_use=bool(host.work),
            is_ailing=bool(host.log) or not host.gpus_up,
        )
        view = View(
            host.target,
            generations.copy_for_editing(host.state),
            host.boot_id,
            ignored,
            rejection,
            has_settings=has_settings,
            has_changes=unfinished or (not rejection and (host.has_drifted or not has_settings)),
            needs_reboot=needs_reboot,
            gpus_up=host.gpus_up,
            obstacles=Obstacles(rival="another run holds it") if self.holds_against(host) else obstacles,
        )
        self.referee.saw_view(host, view)
        return view

    def survey(self, names):
        earlier, views = dict(self.memory), {}
        for name in names:
            host = self.world.hosts[name]
            if host.is_up:
                views[name] = self.view(host, may_retry=True)
                self.referee.lost[id(self.memory)].discard(name)
        yield
        self.schedule.survey(views, names, earlier)
        self.absent = (self.absent - set(views)) | (set(names) - set(views))

    def take_turn(self, host, wave):
        steps = Turn(self.schedule, host.name, only_looking=wave.only_looking).run()
        visit, reply, error = Visit(self, host), None, None
        while True:
            try:
                step = steps.throw(error) if error else steps.send(reply)
            except (StopIteration, HostError):
                break
            yield
            try:
                reply, error = (yield from visit.perform(step)), None
            except HostError as raised:
                error = raised
            yield
        if not host.is_up:
            self.absent.add(host.name)
        elif host.lease is self:
            host.lease = None

    def steps(self):
        yield from self.survey(list(self.world.hosts))
        while True:
            if wave := self.schedule.next_wave():
                self.waves.append(wave)
                assert len(self.waves) < 20 + 5 * len(self.world.hosts), "it goes round in circles"
                turns = [self.take_turn(self.world.hosts[name], wave) for name in wave.hosts]
                while turns:
                    turns = [one for one in turns if next(one, "ended") != "ended"]
                    yield
            elif self.looks and (awaited := self.schedule.awaited(self.absent)):
                self.looks -= 1
                yield from self.survey(list(awaited))
            else:
                return

    @property
    def has_proven_all(self):
        views = self.schedule.views
        return not self.absent and all(views[name].standing == Standing.PROVEN for name in self.world.hosts)


class Visit:
    """Makes the steps of one turn, as `fleet.rollout.host_rollout` does over SSH."""

    def __init__(self, run, host):
        self.run, self.host, self.referee = run, host, run.referee
        self.may_retry, self.retry, self.has_rebooted, self.is_mending = True, False, False, False
        self.view = self.boot_id = None

    def reply(self):
        self.view = self.run.view(self.host, may_retry=self.may_retry, retry=self.retry)
        self.boot_id = self.host.boot_id
        return Reply(self.view)

    def require_connection(self):
        if not self.host.is_up or self.boot_id not in (None, self.host.boot_id):
            raise UnreachableError("The connection was lost.")

    def check(self, **more):
        ignored = self.run.schedule.rules.ignored
        checks = self.host.checks(self.run.world.chance, has_just_rebooted=self.has_rebooted)
        self.referee.saw_checks(self.host, checks, ignored)
        return Reply(self.view, verdicts.judge(checks, ignored)[0], **more)

    def change(self, step):
        host = self.host
        if step.baseline:
            bookkeeping.note_baseline(host.state, step.baseline)
            if step.baseline["back_to"] == host.state["current"]:
                self.referee.proven[host.name].add(host.state["current"])
            yield
            self.require_connection()
        self.may_retry = self.retry = False
        if host.desired != host.profile.desired:
            self.referee.exposing(self.run, host, host.profile.variable)
            self.referee.changing(self.run.stamp, host)
        elif not host.state["unfinished"]:
            if not host.has_drifted:
                return self.reply()
            self.is_mending = host.option == host.live_option and not step.baseline and not self.has_rebooted
        host.begin_change(host.profile, self.run.stamp)
        yield
        self.require_connection()
        if host.harm_of(host.variable) == "step fails":
            raise HostError("A step failed.")
        host.end_change()
        return self.reply()

    def reboot(self):
        host, lost = self.host, self.referee.lost[id(self.run.memory)]
        obstacles = self.view.obstacles
        assert not (obstacles.temporary or obstacles.permanent), "8: a reboot in spite of a blocker"
        if host.work:
            raise DeferredError("Somebody came at the last moment.")
        if host.desired == host.profile.desired:
            self.referee.exposing(self.run, host, host.option)
        host.is_on = False
        lost.add(host.name)
        self.run.world.booting.append(host)
        yield
        self.run.world.finish_boots()
        if not host.is_up:
            raise HostError("It did not come back.")
        lost.discard(host.name)
        self.has_rebooted = True
        return self.reply()

    def go_back(self, step):
        host = self.host
        self.referee.going_back(host, step.to, is_mending=self.is_mending)
        host.begin_change(
            step.to, self.run.stamp, step.rejection if step.to < host.state["current"] else None
        )
        self.referee.went_back(host)
        yield
        self.require_connection()
        host.end_change()
        self.may_retry = False
        return self.reply()

    def perform(self, step):
        host = self.host
        if isinstance(step, Look):
            self.boot_id, self.retry = None, step.retry
        self.require_connection()
        if not self.view:
            if not self.run.holds_against(host):
                host.lease = self.run
            return self.reply()
        assert not self.view.obstacles.rival, "6: a step on a host that another run holds"
        if host.lease is not self.run:
            raise RefusedError("Another run has taken this host over.")
        match step:
            case Look():
                return self.reply()
            case Examine():
                return self.check(
                    is_in_effect=host.option == host.live_option and not host.state["unfinished"]
                )
            case Verify():
                return self.check()
            case Record():
                bookkeeping.note_verdict(host.state, step.proof)
                if step.proof:
                    self.referee.proven[host.name].add(host.state["current"])
                return self.reply()
            case Change():
                return (yield from self.change(step))
            case Reboot():
                return (yield from self.reboot())
            case GoBack():
                return (yield from self.go_back(step))
        raise AssertionError(step)


class World:
    def __init__(self, hosts, chance):
        self.hosts, self.chance, self.referee = {host.name: host for host in hosts}, chance, Referee()
        self.booting, self.leases_linger = [], False

    def finish_boots(self):
        for host in self.booting:
            host.boot()
        self.booting = []

    def edit_profiles(self, **changes):
        for host in self.hosts.values():
            host.profile = replace(host.profile, **changes)

    def apply(self, hosts):
        """`rocmfleet apply`, which neither checks nor reboots."""
        stamp = new_stamp()
        for host in hosts:
            if host.is_up:
                self.referee.changing(stamp, host)
                self.referee.givers[host.name, host.target.group].add("apply")
                host.begin_change(host.profile, stamp)
                host.end_change()

    def play(self, *runs, meanwhile=lambda: None, interruptions=0):
        """Run these at the same time, each until it ends or is killed."""
        going = {run: run.steps() for run in runs}
        while going:
            run = self.chance.choice(list(going))
            if self.chance.random() < interruptions or next(going[run], "ended") == "ended":
                run.is_alive = False
                del going[run]
            meanwhile()
        self.finish_boots()
        for run in runs:
            for name in self.referee.lost[id(run.memory)]:
                if self.hosts[name].is_hung:
                    assert run.memory[name].standing == Standing.LOST, f"3: {name} is forgotten"
        return runs[0]
