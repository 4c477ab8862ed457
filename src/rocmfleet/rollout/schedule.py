"""Who goes when in a roll-out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from rocmfleet.host.records import Rejection
from rocmfleet.rollout.gate import Gate, Rules, Tried
from rocmfleet.rollout.positions import KERNEL, PASSES, Position, Standing, names_of
from rocmfleet.rollout.verdicts import is_ignored
from rocmfleet.rollout.views import View

# After this many candidates for canary have turned out sick, all the others are examined at once.
EXAMINED_SINGLY = 2
# Each canary that is proven lets this many more go at once.
CANARY_GROWTH = 2
NOT_REMEMBERED = (Standing.WAITING, Standing.REFUSED)
FORGIVEN_BY_RETRY = (Standing.FAILED, Standing.BROKEN, Standing.UNDONE, Standing.RETRYING)


class Health(Enum):
    HEALTHY = auto()
    SICK = auto()
    """A check did not pass before the change, so the host may be unable to prove it."""
    FAILING = auto()
    """`apply` gave it the change, and it fails with it."""


@dataclass(frozen=True)
class Wave:
    title: str
    hosts: list[str]
    only_looking: bool = False
    """Its hosts are checked, and none of them is exposed to anything new."""


class Schedule:
    """The state of one run.

    `memory` is what the control machine remembers of each host. Other runs edit it too, so the caller
    loads it before each call and saves it afterwards, under a lock.
    """

    def __init__(self, rules: Rules, memory: dict[str, Position]) -> None:
        self.rules, self.memory = rules, memory
        self.views: dict[str, View] = {}
        self.pending: set[str] = set()
        self.busy: set[str] = set()
        """Those whose turn ended only because of what others were doing there."""
        self.health: dict[str, Health] = {}
        self.in_flight: dict[str, Position] = {}
        """Where a host stands for this run while it has its turn. Others have to assume the worst."""
        self.tried = Tried()
        self.canaries_proven = self.waves_run = 0
        self.counts_as_wave = False

    def may_retry(self, rejection: Rejection) -> bool:
        failed = rejection.get("checks")
        return self.rules.retry or bool(
            failed and all(is_ignored(name, self.rules.ignored) for name in failed)
        )

    def remember(self, name: str, position: Position) -> None:
        if position.standing in NOT_REMEMBERED and not position.failed_with:
            self.memory.pop(name, None)
        else:
            self.memory[name] = position

    def forgive(self, name: str) -> None:
        if name in self.memory and self.memory[name].standing in FORGIVEN_BY_RETRY:
            del self.memory[name]

    def learn(self, name: str, view: View) -> None:
        self.views[name] = view
        if view.standing in PASSES:
            passed = view.target.settings | {KERNEL + view.target.kernel}
            self.tried = replace(self.tried, settings=self.tried.settings | passed)

    def survey(
        self, views: Mapping[str, View], looked_for: Collection[str], earlier: Mapping[str, Position]
    ) -> None:
        """Take in a look at some hosts. `earlier` is the memory as it was when that began."""
        for name in looked_for:
            view, is_news = views.get(name), self.memory.get(name) == earlier.get(name)
            if not view:
                self.pending.discard(name)
                if self.rules.retry and is_news and name not in self.views:
                    self.forgive(name)
                continue
            was_busy = name in self.views and bool(view.busy_with)
            self.learn(name, view)
            self.health.pop(name, None)
            if is_news and not (view.obstacles.rival and name in self.memory):
                self.remember(name, view.position)
            self.busy.discard(name)
            self.pending.discard(name)
            if view.needs_turn:
                (self.busy if was_busy or view.obstacles.rival else self.pending).add(name)

    def gate(self) -> Gate:
        positions = self.memory | self.in_flight
        for name in self.busy:
            # The run that holds it may be changing it at this moment.
            if self.views[name].obstacles.rival and self.views[name].standing not in PASSES:
                positions[name] = replace(self.views[name].position, standing=Standing.OPEN)
        return Gate(self.rules, positions, self.views, self.tried)

    def follows_back(self, name: str, gate: Gate) -> bool:
        """Whether it fails with a change that another host of its group has already gone back from."""
        return self.health.get(name) == Health.FAILING and gate.has_gone_back(self.views[name].position)

    def needs_no_canary(self, name: str, gate: Gate) -> bool:
        view = self.views[name]
        return view.has_only_drift or gate.is_cleared(view.position) or self.follows_back(name, gate)

    def kernel_obstacle(self, name: str, gate: Gate) -> str:
        view = self.views[name]
        is_new_to_it = view.is_kernel_waiting and not view.new_kernel & view.failed_with
        return gate.objection_to_kernel(view.target.kernel) if is_new_to_it else ""

    def obstacle(self, name: str, gate: Gate) -> str:
        """Why the host may not have its change now; empty if it may."""
        view = self.views[name]
        if self.follows_back(name, gate):
            return ""
        if view.has_only_drift:
            return gate.spent_budget(gate.failures_for(name, view.position))
        if reason := self.kernel_obstacle(name, gate) or gate.obstacle(name, view.position):
            return reason
        if gate.is_cleared(view.position):
            return ""
        return view.obstacles.temporary or view.obstacles.gpu_holders

    def rank(self, name: str) -> tuple[bool, ...]:
        """The best host to go next is one that can prove the change, and that nobody would miss."""
        obstacles = self.views[name].obstacles
        return (
            bool(obstacles.temporary),
            bool(obstacles.permanent),
            self.health.get(name, Health.HEALTHY) != Health.HEALTHY,
            obstacles.is_ailing,
            obstacles.is_in_use,
        )

    def canaries(self, candidates: list[str]) -> Wave:
        unexamined = [name for name in candidates if name not in self.health]
        sick = sum(health == Health.SICK for health in self.health.values())
        if (
            sick >= EXAMINED_SINGLY
            and len(unexamined) > 1
            and Health.HEALTHY not in map(self.health.get, candidates)
        ):
            return Wave("Looking for a healthy canary", unexamined, only_looking=True)
        most = min(max(1, CANARY_GROWTH * self.canaries_proven), max(self.rules.sizes))
        chosen: dict[str, str] = {}
        untried: set[str] = set()
        for name in candidates:
            position = self.views[name].position
            new = self.tried.untried_of(position)
            if len(chosen) < most and position.group not in chosen and not new & untried:
                chosen[position.group] = name
                untried |= new
        return Wave("Canaries", list(chosen.values()))

    def choose(self) -> Wave | None:
        pending = [name for name in self.rules.profiles if name in self.pending]
        unchecked = [
            name for name in pending if not self.views[name].needs_change and name not in self.health
        ]
        if unchecked:
            return Wave("Verifying", unchecked, only_looking=True)
        gate = self.gate()
        free = sorted((name for name in pending if not self.obstacle(name, gate)), key=self.rank)
        following = [name for name in free if self.needs_no_canary(name, gate)]
        candidates = [name for name in free if not self.needs_no_canary(name, gate)]
        # A canary that is likely to prove nothing waits until the groups that are cleared have gone.
        if candidates and not (following and any(self.rank(candidates[0])[:-1])):
            return self.canaries(candidates)
        if not following:
            return None
        self.counts_as_wave = True
        size = self.rules.sizes[min(self.waves_run, len(self.rules.sizes) - 1)]
        return Wave(f"Wave {self.waves_run + 1}", following[:size])

    def next_wave(self) -> Wave | None:
        """The hosts to go now, once the last wave is over. None if no host can go."""
        self.counts_as_wave = False
        wave = self.choose()
        if wave:
            self.pending.difference_update(wave.hosts)
        return wave

    def admit(self, name: str, *, only_looking: bool) -> bool:
        """The last word before a host is exposed to its change. One that is turned away waits again."""
        view, gate = self.views[name], self.gate()
        if only_looking or self.obstacle(name, gate):
            return False
        if self.counts_as_wave:  # A wave in which nobody was changed does not make the next one larger.
            self.waves_run, self.counts_as_wave = self.waves_run + 1, False
        position = view.position
        self.in_flight[name] = (
            position if position.standing in PASSES else replace(position, standing=Standing.OPEN)
        )
        self.memory[name] = self.in_flight[name]
        return True

    def passes_over(self, name: str, health: Health) -> bool:
        """Note a host's health, and say whether it should wait for a better canary."""
        is_news, self.health[name] = self.health.get(name) != health, health
        if health == Health.HEALTHY or not is_news or not self.pending:
            return False
        return not self.gate().is_cleared(self.views[name].position)

    def note_failure(self, name: str) -> Position:
        """Charge the budget at once, since going back may take long."""
        failed = replace(self.in_flight.get(name, self.views[name].position), standing=Standing.BROKEN)
        self.memory[name] = self.in_flight[name] = failed
        return failed

    def before_reboot(self, name: str, position: Position) -> None:
        """Until it is seen again, it is lost, in case this run does not live to see it."""
        self.in_flight.setdefault(name, position)
        self.memory[name] = replace(position, standing=Standing.LOST)

    def after_reboot(self, name: str) -> None:
        self.memory[name] = self.in_flight[name]

    def finish(self, name: str, position: Position | None) -> None:
        """End a host's turn. Without a position, what is remembered of it stays."""
        claim = self.in_flight.pop(name, None)
        if position:
            self.remember(name, position)
        if claim and claim.standing not in PASSES and position and position.standing in PASSES:
            self.tried = replace(self.tried, names=self.tried.names | names_of(claim.brings))
            self.canaries_proven += 1

    def why_left(self) -> dict[str, str]:
        """Why each host that never had its turn did not."""
        gate = self.gate()
        return {name: self.obstacle(name, gate) for name in self.pending}

    def awaited(self, absent: Collection[str]) -> dict[str, str]:
        """The hosts that are worth another look later, and why. The `absent` ones could not be reached."""
        gate, reasons = self.gate(), {}
        lasting = [name for name, position in gate.failures.items() if position.standing != Standing.LOST]
        is_spent = (
            sum(self.rules.profiles.get(name) == gate.failures[name].profile for name in lasting)
            > self.rules.budget
        )
        for name in self.rules.profiles:
            view = self.views.get(name)
            if name in absent:
                if not is_spent:
                    reasons[name] = "switched off or out of reach"
            elif view and view.postponed and view.standing == Standing.PROVEN:
                if not is_spent and not gate.objection_to_kernel(view.postponed.version):
                    reasons[name] = view.postponed.reason
            elif view and (name in self.busy or name in self.pending):
                reason = view.busy_with or view.obstacles.gpu_holders
                if reason and (
                    view.obstacles.rival or not view.needs_change or self.obstacle(name, gate) in ("", reason)
                ):
                    reasons[name] = reason
        return reasons
