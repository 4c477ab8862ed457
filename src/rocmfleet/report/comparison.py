"""Before and after: this run of `verify` against the JSON of an earlier one."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rocmfleet.plan.model.results import Result
from rocmfleet.problems import InputError, Problem
from rocmfleet.report.model import HostReport, as_data
from rocmfleet.report.terminal import MARKS, table
from rocmfleet.text import plain

Outcomes = dict[str, dict[str, str]]
"""By host and check: its result, with its cause or its speed-up."""


def outcomes(hosts: Mapping[str, Any]) -> Outcomes:
    by_host: Outcomes = {}
    for name, host in hosts.items():
        by_host[name] = {"state": str(host["state"])}
        for check in host["checks"]:
            more = check.get("cause") or (f"{check['speedup']:.1f}x the CPU" if check.get("speedup") else "")
            result = str(check["result"])
            by_host[name][str(check["name"])] = f"{result} ({more})" if more else result
    return by_host


def load(path: Path) -> Outcomes:
    try:
        return outcomes(json.loads(path.read_bytes())["hosts"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            Problem(
                str(path),
                f"It cannot be read as a report ({error}).",
                "Make one with `rocmfleet verify --json`.",
            )
        ) from None


def rows(earlier: Outcomes, reports: Sequence[HostReport]) -> list[dict[str, str]]:
    now = outcomes({report.name: as_data(report) for report in reports})
    return [
        {
            "host": host,
            "check": name,
            "before": earlier.get(host, {}).get(name, "-"),
            "after": checks.get(name, "-"),
        }
        for host, checks in now.items()
        for name in checks | earlier.get(host, {})
    ]


def lines(compared: list[dict[str, str]]) -> Iterator[str]:
    def cell(text: str) -> tuple[str, str | None]:
        return text, MARKS.get(text.partition(" ")[0], ("", None))[1]

    changed = [row for row in compared if row["before"] != row["after"]]
    yield from table(
        ["Host", "Check", "Before", "After"],
        ((row["host"], row["check"], cell(row["before"]), cell(row["after"])) for row in changed),
    )
    checks = [row for row in compared if row["check"] != "state"]
    before, after = (
        f"{sum(row[when].startswith(Result.PASSED) for row in checks)} of "
        f"{sum(row[when] != '-' for row in checks)}"
        for when in ("before", "after")
    )
    yield plain(
        f"Checks passed: {before} before, {after} after. "
        f"{len(compared) - len(changed)} unchanged rows are left out."
    )
    yield ""
