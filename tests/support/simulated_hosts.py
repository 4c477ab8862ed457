"""Made-up workstations for the roll-out's state machine. Their records are kept by the host's real code."""

import itertools
from dataclasses import dataclass, field
from functools import cache, cached_property

from rocmfleet.host.checks import kernel_log
from rocmfleet.host.store import bookkeeping, generations, state
from rocmfleet.plan.model.results import Cause, Check, Result
from rocmfleet.profile.model import digest
from rocmfleet.rollout.positions import settings_of
from rocmfleet.rollout.targets import Target
from rocmfleet.verify import attribution

BOOT_HARMS = ("fault at boot", "hang", "no gpu")
OTHER_HARMS = ("fails", "cannot run", "step fails")
STUDENTS_PID = 4242
boot_ids = itertools.count()


@dataclass(frozen=True)
class Profile:
    variable: str
    option: str = ""
    adopt: str = ""
    command: str = "smoke"

    @cached_property
    def desired(self):
        parts = {
            "env": {"STAGE": self.variable},
            "module_options": self.option and {"amdgpu": {"noretry": self.option}},
            "adopt": self.adopt and [self.adopt],
        }
        return {key: value for key, value in parts.items() if value}

    @cached_property
    def digest(self):
        return digest(repr(self))[:12]

    @cached_property
    def settings(self):
        return settings_of(self.desired)


@cache
def target_for(profile, hardware, card):
    checks = frozenset([profile.command] if profile.command else [])
    group = f"{hardware} {profile.variable} {profile.option}"
    return Target(
        profile.digest, profile.digest, group, hardware, f"{card} {profile.digest}", profile.settings, checks
    )


@dataclass
class Workstation:
    name: str
    hardware: str
    profile: Profile
    harms: dict
    """What each value of a setting does, and to which hardware; None stands for all."""
    is_on: bool = True
    is_hung: bool = False
    work: str = ""
    """`login` or `job`, if somebody is using it."""
    is_manual: bool = False
    old_trouble: str = ""
    """What it did before any change: a check `fails` or `cannot run`, or it has a `fault at boot`."""
    flakiness: float = 0
    card: int = 0
    has_drifted: bool = False
    live_option: str = ""
    boot_id: str = field(default_factory=lambda: str(next(boot_ids)))
    log: list = field(default_factory=list)
    state: dict = field(default_factory=state.empty)
    lease: object = None
    has_had: set = field(default_factory=set)
    """Each value of a setting that has ever been in effect here."""

    def harm_of(self, value):
        harm, hardware = self.harms.get(value, ("", None))
        return harm if hardware in (None, self.hardware) else ""

    @property
    def is_up(self):
        return self.is_on and not self.is_hung

    @property
    def desired(self):
        return (
            self.state["generations"][str(self.state["current"])]["desired"] if self.state["current"] else {}
        )

    @property
    def variable(self):
        return self.desired.get("env", {}).get("STAGE", "")

    @property
    def option(self):
        return self.desired.get("module_options", {}).get("amdgpu", {}).get("noretry", "")

    @property
    def gpus_up(self):
        return self.harm_of(self.live_option) != "no gpu"

    @property
    def target(self):
        return target_for(self.profile, self.hardware, self.card)

    def boot(self):
        self.is_on, self.work, self.log = True, "", []
        self.boot_id = str(next(boot_ids))
        if not self.state["unfinished"]:  # The image is rebuilt last.
            self.live_option = self.option
            self.has_had.add(self.option)
        self.is_hung = self.harm_of(self.live_option) == "hang"
        if self.old_trouble == "fault at boot":
            self.log.append("[ 2.0] amdgpu: ring sdma0 timeout")
        if self.harm_of(self.live_option) == "fault at boot":
            self.log.append("[ 3.0] amdgpu: ring gfx timeout")

    def log_students_fault(self):
        self.log.append(
            f"[ {100 * len(self.log) + 50}.0] amdgpu: [gfxhub] page fault "
            f"(src_id:0, for process python pid {STUDENTS_PID} thread python pid {STUDENTS_PID})"
        )

    def begin_change(self, generation, run, rejection=None):
        """Enter a new generation, given as a profile, or a kept one by its number."""
        is_new = isinstance(generation, Profile)
        if is_new:
            generation = {"key": generation.digest, "desired": generation.desired, "profile": {}}
        intent = {
            "author": {"commit": ""},
            "run": run,
            "command": "apply" if is_new else "rollback",
            "summary": "a change",
            "generation": generation,
            "rejection": rejection,
        }
        self.state["serial"] += 1
        bookkeeping.note_change(self.state, intent, lambda: kernel_log.end_of(self.log, self.boot_id))
        generations.prune(self.state, None)
        self.state["unfinished"] = ["a file"]
        self.has_had.add(self.variable)

    def end_change(self):
        self.state["unfinished"], self.has_drifted = [], False

    def command_check(self, chance):
        name, troubles = "command " + self.profile.command, {self.old_trouble, self.harm_of(self.variable)}
        if self.work == "job":
            return Check(name, Result.NOT_CHECKED, cause=Cause.BUSY, is_workload=True)
        if "cannot run" in troubles:
            return Check(name, Result.NOT_CHECKED, is_workload=True)
        if troubles & {"fails", "step fails"} or chance.random() < self.flakiness:
            return Check(name, Result.FAILED, cause=Cause.OTHER, is_workload=True)
        return Check(name, Result.PASSED, is_workload=True)

    def checks(self, chance, *, has_just_rebooted):
        reading = {"lines": self.log, "personal": [STUDENTS_PID], "system": []}
        known = attribution.Circumstances(
            self.state["log_mark"], self.boot_id, bookkeeping.has_unproven_boot(self.state), has_just_rebooted
        )
        logged = attribution.judge(reading, reading, known, ran_jobs=False)
        return [
            Check("driver", Result.PASSED if self.gpus_up else Result.FAILED),
            Check("option", Result.PASSED if self.option == self.live_option else Result.AWAITING_REBOOT),
            self.command_check(chance),
            *(one for one in logged if isinstance(one, Check)),
        ]
