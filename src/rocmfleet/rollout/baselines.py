"""What a host was like before a change: where it would go back to, and which of its faults are old."""

from collections.abc import Sequence

from rocmfleet.host.records import Baseline
from rocmfleet.host.store import bookkeeping, generations
from rocmfleet.plan.model.results import NOT_PASSED, Check, Result
from rocmfleet.rollout.steps import Reply
from rocmfleet.rollout.verdicts import LOG_CHECKS, Verdict, signature
from rocmfleet.rollout.views import View


def inherited(view: View) -> Baseline:
    """What a host shows with an unproven change is not an old fault. Only earlier notes name those."""
    back_to, noted = generations.last_proven(view.state), view.state["baseline"]
    if not noted or noted["back_to"] != back_to:
        noted = Baseline(profile="", group="", back_to=back_to, faults=[], passed=None, kernels=[])
    kernels = [view.running, view.target.kernel] if view.is_kernel_waiting else noted["kernels"]
    return {**noted, "profile": view.target.profile, "group": view.target.group, "kernels": kernels}


def objections(examined: Reply) -> list[Check]:
    """The checks that keep the host's present generation from being the one to go back to."""
    state = examined.view.state
    if state["baseline"] or generations.last_proven(state):
        return examined.verdict.having(*NOT_PASSED)
    # Only `apply` has ever changed it, so the way back would strip it of everything. It is not sent there
    # for being busy, for a check that is new, or for a kernel fault that no boot setting explains.
    against = examined.verdict.having(Result.FAILED)
    if examined.has_new_checks:
        against = [check for check in against if not check.is_workload]
    if not bookkeeping.has_unproven_boot(state):
        against = [check for check in against if check.name not in LOG_CHECKS]
    return against


def after_examination(examined: Reply, *, is_fresh_boot: bool) -> Baseline:
    """The baseline of a host that has just been checked. What it has now may thereby be proven.

    A fault in its log excuses none after the change, unless a fresh boot has shown that it comes by itself.
    """
    view, verdict = examined.view, examined.verdict
    if view.can_go_back and (objections(examined) or not examined.is_in_effect):
        return inherited(view)
    old = [check for check in verdict.having(Result.FAILED) if is_fresh_boot or check.name not in LOG_CHECKS]
    return {
        **inherited(view),
        "back_to": view.state["current"],
        "faults": sorted(set(map(signature, old))),
        "passed": sorted(check.name for check in verdict.having(Result.PASSED)),
    }


def unexplained(
    failures: Sequence[Check], there: Verdict, *, was_examined: bool, has_rebooted: bool
) -> list[Check]:
    """Those failures that the host, now that it has gone back, is not seen to have without the change too."""
    if has_rebooted:
        recurring = {signature(check) for check in there.having(Result.FAILED) if check.name in LOG_CHECKS}
        failures = [check for check in failures if signature(check) not in recurring]
    if not was_examined and not there.is_only_busy:
        no_better = {check.name for check in there.having(*NOT_PASSED)}.difference(LOG_CHECKS)
        failures = [check for check in failures if check.name not in no_better]
    return list(failures)
