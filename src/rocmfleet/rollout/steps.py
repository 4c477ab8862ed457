"""The steps that a turn can ask for, and what it is told after each."""

from dataclasses import dataclass, field

from rocmfleet.host.records import Baseline, Proof, Rejection
from rocmfleet.rollout.verdicts import Verdict
from rocmfleet.rollout.views import View


@dataclass(frozen=True)
class Look:
    """Take the lease, or keep it, and plan."""

    retry: bool = False


@dataclass(frozen=True)
class Examine:
    """Run the checks against the generation that the host has, rather than against its profile."""


@dataclass(frozen=True)
class Change:
    """Note the baseline, if there is one, and apply the profile."""

    baseline: Baseline | None


@dataclass(frozen=True)
class Reboot:
    """Reboot, and wait for the host and its GPUs."""


@dataclass(frozen=True)
class Verify:
    """Run the checks against the profile."""

    with_own_files: bool = True
    """The user who runs the checks gets what their own start-up files set."""


@dataclass(frozen=True)
class Record:
    """Have the host keep a proof, or with None drop the one that it has."""

    proof: Proof | None


@dataclass(frozen=True)
class GoBack:
    """Converge on a kept generation, and reject those after it."""

    to: int
    rejection: Rejection
    kernel: str = ""
    """The one to go back to, if the running one is new. That takes the blame."""


Step = Look | Examine | Change | Reboot | Verify | Record | GoBack


@dataclass(frozen=True)
class Reply:
    view: View
    verdict: Verdict = field(default_factory=Verdict)
    is_in_effect: bool = False
    """After `Examine`: the host's generation is whole, and needs no reboot."""
    has_new_checks: bool = False
    """After `Examine`: that generation came with other workloads or commands than these."""
