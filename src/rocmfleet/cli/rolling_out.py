"""The `rollout` command."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import click

from rocmfleet.cli.changing import confirmed
from rocmfleet.cli.invocation import Run, showing
from rocmfleet.cli.output import Output, echo
from rocmfleet.cli.reading import Limits
from rocmfleet.fleet.rollout.coordinator import Pace, Rollout
from rocmfleet.fleet.rollout.reboot import RebootTimeouts
from rocmfleet.plan.model.results import NOT_PASSED
from rocmfleet.problems import TROUBLE
from rocmfleet.report import terminal
from rocmfleet.report.model import HostReport
from rocmfleet.rollout import waves as sizing
from rocmfleet.rollout.forecast import Forecast
from rocmfleet.rollout.gate import Rules
from rocmfleet.rollout.verdicts import is_ignored
from rocmfleet.text import plain
from rocmfleet.verify import kernel_log


def forecast_lines(forecast: Forecast) -> Iterator[str]:
    for title, rows in forecast:
        yield click.style(title, bold=True)
        yield from (plain(f"  {host}: {what}") for host, what in rows)
    yield ""


def unmatched(ignored: Collection[str], reports: Sequence[HostReport]) -> Iterator[str]:
    """Say which `--ignore-check` named none of the checks that were run, as a misspelt one would."""
    names = {check.name for report in reports for check in report.checks}
    for pattern in ignored if kernel_log.WHOLE in names else ():
        if not any(is_ignored(name, [pattern]) for name in names):
            yield plain(
                f"None of the checks that were run is called `{pattern}`, which --ignore-check names."
            )


def rollout(
    limits: Limits,
    parallel: int,
    message: str,
    *,
    yes: bool,
    retry: bool,
    overwrite: bool,
    dry: bool,
    waves: str,
    max_failures: str,
    ignored: tuple[str, ...],
    wait: float,
    reboot_timeout: float,
    gpu_timeout: float,
    **outputs: Any,
) -> int:
    run, output = Run(limits, parallel, message=message), Output(**outputs)
    goals = run.goals(overwrite=overwrite or not yes)
    sizes, budget = sizing.sizes(waves, len(goals)), sizing.budget(max_failures, len(goals))
    rules = Rules(run.identity.profiles, tuple(sizes), budget, ignored, retry)
    pace = Pace(wait, RebootTimeouts(reboot_timeout, gpu_timeout), parallel)
    job = Rollout(run.sessions(), goals, rules, pace, run.ledger)
    with showing(len(goals)) as progress:
        job.survey(goals, progress, dry=dry)
    surveyed, forecast = list(job.reports.values()), job.forecast()
    preview = [*terminal.changes(surveyed), *forecast_lines(forecast), *terminal.remarks(surveyed)]
    if dry:
        waves_data = [{"name": title, "hosts": dict(rows)} for title, rows in forecast]
        return output.finish(job.with_proof_required(surveyed), preview, judging=True, waves=waves_data)
    may_act = forecast or (wait and job.absent)
    if may_act and not (yes and output.as_json):
        echo(preview, err=output.as_json)
    if may_act and not yes and not confirmed("Roll out?"):
        output.finish(surveyed)
        return TROUBLE
    if not overwrite:
        job.forbid_further_overwriting()
    with showing(len(job.schedule.pending), verbose=True) as progress:
        final = job.run(progress)
    echo(unmatched(ignored, final), err=True)
    return output.finish(final, terminal.matrix(final), terminal.remarks(final, NOT_PASSED), judging=True)
