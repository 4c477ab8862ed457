"""The mechanism for `hold`: `apt-mark hold`, or dnf's versionlock."""

import re
from typing import Any

from rocmfleet.host.mechanisms import holds as on_host
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.mechanisms import packages
from rocmfleet.plan.model.calls import Question, question, step
from rocmfleet.plan.model.results import Action, Change
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.profile.model import Profile

TARGET = "held packages"
PACKAGE_NAMES = {
    # Debian's headers depend on their kernel, so their metapackage would bring a new one too.
    "kernel": re.compile(r"linux-image-.*|linux-headers-[a-z].*|kernel(-core|-modules(-core|-extra)?)?"),
    "firmware": re.compile(r"linux-firmware(-amd-graphics|-whence)?|firmware-amd-graphics|amd-gpu-firmware"),
}


def derive(value: list[str], profile: Profile) -> list[str]:
    return sorted(set(value))


def likely_questions(snapshot: Snapshot) -> list[Question[Any]]:
    manager = snapshot.facts["package_manager"]
    return [question(on_host.obstacle, manager)] if manager else []


def packages_for(draft: Draft, wanted: list[str]) -> list[str]:
    names = []
    for kind in wanted:
        matching = sorted(filter(PACKAGE_NAMES[kind].fullmatch, draft.snapshot.packages))
        if not matching:
            draft.warn(f"`hold: [{kind}]` is without effect: the host has no such package.")
        names += matching
    return names


def plan(draft: Draft, wanted: list[str] | None) -> None:
    snapshot, manager = draft.snapshot, draft.snapshot.facts["package_manager"]
    if not manager:
        if wanted:
            draft.refuse_step("`hold` was left out: the host has neither apt nor dnf.")
        return
    names, held = packages_for(draft, wanted or []), snapshot.held_packages
    holding = [name for name in names if name not in held]
    releasing = [name for name in on_host.ours(snapshot.state) if name not in names]
    if holding and (lacking := draft.ask(on_host.obstacle, manager)):
        draft.obstruct(
            f"`hold` needs {lacking}, which the host lacks.", f"Run `dnf install {lacking}` there."
        )
    elif holding or releasing:
        packages.await_other_installers(draft)
        diff = "".join([*(f"-{name}\n" for name in releasing), *(f"+{name}\n" for name in holding)])
        draft.add(Change(TARGET, Action.UPDATE, diff, step(on_host.change, manager, holding, releasing)))
