"""Where a command's reports go."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from rocmfleet.problems import InputError, Problem
from rocmfleet.report import comparison, terminal
from rocmfleet.report.model import HostReport, as_data, exit_status


def echo(lines: Iterable[str], *, err: bool = False) -> None:
    if text := "\n".join(lines):
        click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def echo_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


@dataclass
class Output:
    as_json: bool
    html: Path | None = None
    junit: Path | None = None
    compare: Path | None = None
    earlier: comparison.Outcomes | None = field(init=False)

    def __post_init__(self) -> None:
        """Now, so that an hour's run does not end in a mistyped path."""
        for path in filter(None, (self.html, self.junit)):
            if not os.access(path if path.exists() else path.parent, os.W_OK):
                raise InputError(Problem(str(path), "It cannot be written.", "Check that its folder exists."))
        self.earlier = comparison.load(self.compare) if self.compare else None

    def finish(
        self, reports: Sequence[HostReport], *views: Iterable[str], judging: bool = False, **more: Any
    ) -> int:
        if self.html:
            from rocmfleet.report import page

            page.write(self.html, reports)
        if self.junit:
            from rocmfleet.report import junit

            junit.write(self.junit, reports)
        if self.earlier is not None:
            more["comparison"] = comparison.rows(self.earlier, reports)
            views = (comparison.lines(more["comparison"]), *views)
        if self.as_json:
            echo_json({"hosts": {report.name: as_data(report) for report in reports}, **more})
        else:
            echo(line for view in (*views, terminal.summary(reports)) for line in view)
        return exit_status(reports, judging=judging)
