"""Going back to a kept generation, less whatever would harm the hardware that the host has now."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rocmfleet.fixes.fix import Fix, Setting, options_of, settings_of
from rocmfleet.hardware import targets
from rocmfleet.hardware.gpus import UNKNOWN, Gpu
from rocmfleet.plan import devices, overrides
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.goals import Rollback
from rocmfleet.plan.judgement import Judge, Situation
from rocmfleet.profile.values import is_search_path

TUNED_FOR = "ROCFORGE_OFFLOAD_ARCH"


def earlier_generation(draft: Draft, goal: Rollback) -> int:
    """The number of the generation to go to."""
    state, generation = draft.snapshot.state, draft.snapshot.generation
    if goal.to is not None:
        number = goal.to
    elif state["unfinished"] and state["history"][-1]["what"].startswith("rollback"):
        number = state["current"]  # An interrupted rollback is finished, not repeated.
    elif generation is None:
        draft.refuse("There is nothing to roll back: the host is as it was found.")
        return 0
    else:
        number = generation["parent"]
    if number and str(number) not in state["generations"]:
        kept = ", ".join(["0", *sorted(state["generations"], key=int)])
        draft.refuse(f"The host does not have generation {number}; it keeps {kept}.", "Choose one with --to.")
        return 0
    return int(number)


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
        fits = not named or any(targets.matches(gpu.gfx, one) for gpu in self.gpus for one in named)
        self.accepted = profile.get("accept_risk", ()) if fits else ()

    def leave_out(self, what: object, why: str) -> None:
        self.draft.warn(f"{what} is left out of that generation. {why}", "Apply a profile for this host.")

    def is_harmless(self, setting: Setting, gpus: list[Gpu], env: Mapping[str, str]) -> bool:
        snapshot = self.draft.snapshot
        verdict = Draft(snapshot)
        kernel = snapshot.next_kernel.version if snapshot.next_kernel else snapshot.running
        host = Situation(gpus, self.rocm, kernel, self.driver)
        Judge(verdict, host, self.catalogue, self.accepted).setting(setting, env)
        for finding in verdict.findings:
            if finding.level == "error":
                self.leave_out(setting, finding.message)
        return not verdict.held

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
        for setting in sorted(settings, key=lambda one: one.name, reverse=True):
            if not self.is_harmless(setting, visible, env):
                settings.remove(setting)
                env.pop(setting.name, None)
        recipes = [one for fix in fixes for one in fix.settings if one.kind == "runtime"]
        if stored.runtime and not all(self.is_harmless(one, visible, env) for one in recipes):
            stored = replace(stored, runtime=None, library_path=[], pythons=[])
        return replace(
            stored,
            env=self.without_stale_tuning(env, visible),
            module_options=options_of(settings),
            kernel_args=[one.value for one in settings if one.kind == "argument"],
        )


def desired_for(draft: Draft, goal: Rollback) -> Desired:
    """What the generation `goal.to` makes of this host. A way back needs no GPU, and then none is judged."""
    if not goal.to:
        return Desired()
    generation = draft.snapshot.state["generations"][str(goal.to)]
    stored, profile = Desired.from_data(generation["desired"]), generation["profile"]
    if goal.as_stored:
        return stored
    reviewer = Reviewer(draft, stored, profile, goal.catalogue)
    for name in (name for name in stored.prepend if not is_search_path(name)):
        reviewer.leave_out(name, "It is not a search path.")
    stored = replace(
        stored, prepend={name: one for name, one in stored.prepend.items() if is_search_path(name)}
    )
    if not reviewer.gpus:
        return stored
    return reviewer.review(
        stored, [goal.catalogue[one] for one in profile.get("fixes", ()) if one in goal.catalogue]
    )
