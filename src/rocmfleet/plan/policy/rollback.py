"""Going back to a kept generation, less whatever would harm the hardware that the host has now."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from rocmfleet.fixes.fix import Fix, Setting, options_of, settings_of
from rocmfleet.hardware import targets
from rocmfleet.hardware.gpus import UNKNOWN, Gpu
from rocmfleet.host.records import Command, LastRun, State
from rocmfleet.host.store import bookkeeping
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.handmade import modprobe_lines, variables
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.model.goals import Rollback
from rocmfleet.plan.model.results import Level
from rocmfleet.plan.policy import devices, overrides
from rocmfleet.plan.policy.applicability import Applicability, HostTraits
from rocmfleet.profile.secrets import is_secret
from rocmfleet.profile.values import is_search_path, variable_problem

TUNED_FOR = "ROCFORGE_OFFLOAD_ARCH"


def last_command(state: State) -> Command | None:
    return state["history"][-1]["command"] if state["history"] else None


def one_back(state: State) -> int | None:
    """The generation that the present one replaced; None if the host is as it was found."""
    if state["unfinished"] and last_command(state) == Command.ROLLBACK:
        return state["current"]  # An interrupted rollback is finished, not repeated.
    return state["generations"][str(state["current"])]["parent"] if state["current"] else None


def last_run_of(state: State) -> LastRun | None:
    """The latest run that gave the host a generation. For one by 0.1.0, only the generations tell."""
    if state["last_run"]:
        return state["last_run"]
    before = one_back(state)
    return None if before is None else {**bookkeeping.NO_RUN, "before": before}


def earlier_generation(draft: Draft, goal: Rollback) -> int:
    """The number of the generation to go to."""
    state = draft.snapshot.state
    number = one_back(state) if goal.to is None else goal.to
    if number is None:
        draft.refuse("There is nothing to roll back: the host is as it was found.")
        return 0
    if number and str(number) not in state["generations"]:
        kept = ", ".join(["0", *sorted(state["generations"], key=int)])
        draft.refuse(f"The host does not have generation {number}; it keeps {kept}.", "Choose one with --to.")
        return 0
    return number


class Reviewer:
    """Holds the settings of a stored generation against the host as it is now."""

    def __init__(
        self, draft: Draft, stored: Desired, profile: Mapping[str, Any], catalogue: Mapping[str, Fix]
    ) -> None:
        self.draft, self.catalogue = draft, catalogue
        snapshot = draft.snapshot
        self.gpus = [gpu for gpu in snapshot.gpus if gpu.for_compute and gpu.gfx != UNKNOWN]
        installation = stored.rocm or snapshot.rocm
        self.rocm = installation.version if installation else ""
        is_in_tree = stored.driver.source == "in-tree" if stored.driver else not snapshot.had_amd_driver
        self.driver = "in-tree" if is_in_tree else "dkms"
        # A risk was accepted for the cards that the profile named, and not for any other.
        named = [selector.lower() for selector in profile.get("gpu", ())]
        fits = not named or any(targets.is_for(named, gpu.gfx) for gpu in self.gpus)
        self.accepted = profile.get("accept_risk", ()) if fits else ()

    def leave_out(self, what: object, why: str) -> None:
        self.draft.warn(f"{what} is left out of that generation. {why}", "Apply a profile for this host.")

    def harm_of(self, setting: Setting, gpus: list[Gpu], env: Mapping[str, str]) -> str:
        """Why a profile with this setting would be refused here; empty if it would not."""
        snapshot = self.draft.snapshot
        verdict = Draft(snapshot)
        kernel = snapshot.next_version or snapshot.running
        host = HostTraits(gpus, self.rocm, kernel, self.driver)
        Applicability(verdict, host, self.catalogue, self.accepted).setting(setting, env)
        return next((finding.message for finding in verdict.findings if finding.level == Level.ERROR), "")

    def is_harmless(self, setting: Setting, gpus: list[Gpu], env: Mapping[str, str]) -> bool:
        if harm := self.harm_of(setting, gpus, env):
            self.leave_out(setting, harm)
        return not harm

    def harmful_retired_lines(self, desired: Desired) -> set[str]:
        """Where the hand-made lines are that this generation would bring back, and that would do harm."""
        snapshot, visible = self.draft.snapshot, devices.visible(self.gpus, desired.env) or self.gpus
        returning = [
            (line.path, line.where, Setting("env", line.name, line.value))
            for line in variables.read(snapshot)
            if line.retired and line.value is not None and line.name not in desired.env
        ]
        returning += [
            (line.path, line.where, Setting("option", name, value))
            for line in modprobe_lines.modprobe_lines(snapshot)
            for name, value in line.options.items()
            if line.retired and name not in desired.options
        ]
        harmful = set()
        for path, where, setting in returning:
            if path not in desired.adopt and (harm := self.harm_of(setting, visible, desired.env)):
                self.draft.warn(f"{where} stays commented out. {harm}", "Delete that line.")
                harmful.add(where)
        return harmful

    def without_stale_tuning(self, env: dict[str, str], visible: list[Gpu]) -> dict[str, str]:
        present = {overrides.effective_target(gpu, env, self.rocm) for gpu in visible}
        if TUNED_FOR not in env or present & set(env[TUNED_FOR].split(",")):
            return env
        self.leave_out("The tuning", f"It is for {env[TUNED_FOR]}, which the host no longer has.")
        return {name: value for name, value in env.items() if not name.startswith("ROCFORGE_")}

    def review(self, stored: Desired, fixes: list[Fix]) -> Desired:
        """The masks go first, because they decide which GPUs the other settings reach."""
        env = dict(stored.env)
        for name in (devices.MASK, devices.HIP_MASK):
            if name in env and not self.is_harmless(Setting("env", name, env[name]), self.gpus, env):
                del env[name]
        visible = devices.visible(self.gpus, env) or self.gpus
        settings = list(settings_of(env, stored.module_options, tuple(stored.kernel_args)))
        # An override for one node shields that GPU from the general one only if it is kept itself.
        for setting in sorted(settings, key=lambda setting: setting.name, reverse=True):
            if not self.is_harmless(setting, visible, env):
                settings.remove(setting)
                env.pop(setting.name, None)
        recipes = [setting for fix in fixes for setting in fix.settings if setting.kind == "runtime"]
        if stored.runtime and not all(self.is_harmless(recipe, visible, env) for recipe in recipes):
            stored = replace(stored, runtime=None, library_path=[], pythons=[])
        return replace(
            stored,
            env=self.without_stale_tuning(env, visible),
            module_options=options_of(settings),
            kernel_args=[setting.value for setting in settings if setting.kind == "argument"],
        )


def without_refused_values(reviewer: Reviewer, stored: Desired, accepted: Collection[str]) -> Desired:
    """Leave out what an earlier release let into a profile, and `check` no longer would."""
    env, prepend = dict(stored.env), dict(stored.prepend)
    for name, value in stored.env.items():
        if is_secret(name, value) and name not in accepted:
            reviewer.leave_out(name, "It looks like a secret, and every user of the host could read it.")
        elif problem := variable_problem(name, value):
            reviewer.leave_out(name, f"It {problem[0]}.")
        else:
            continue
        del env[name]
    for name in (name for name in stored.prepend if not is_search_path(name)):
        reviewer.leave_out(name, "It is not a search path.")
        del prepend[name]
    return replace(stored, env=env, prepend=prepend)


def review(draft: Draft, goal: Rollback) -> tuple[Desired, set[str]]:
    """What the generation `goal.to` makes of this host, and where retired lines must not come back.

    A way back needs no GPU, and with none that can be named, nothing is judged against one.
    """
    generation = draft.snapshot.state["generations"].get(str(goal.to))
    stored = Desired.from_data(generation["desired"] if generation else {})
    profile = generation["profile"] if generation else {}
    if goal.as_stored:
        return stored, set()
    reviewer = Reviewer(draft, stored, profile, goal.catalogue)
    stored = without_refused_values(reviewer, stored, profile.get("accept_risk", ()))
    if not reviewer.gpus:
        return stored, set()
    fixes = [goal.catalogue[name] for name in profile.get("fixes", ()) if name in goal.catalogue]
    desired = reviewer.review(stored, fixes)
    return desired, reviewer.harmful_retired_lines(desired)
