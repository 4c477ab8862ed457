"""Where a command's reports go."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from rocmfleet.cli.streams import OutputError, writing_to
from rocmfleet.problems import InputError, Problem
from rocmfleet.report import comparison, terminal
from rocmfleet.report.model import HostReport, as_data, exit_status
from rocmfleet.report.saving import replace_file


def echo(lines: Iterable[str], *, err: bool = False) -> None:
    if text := "\n".join(lines):
        with writing_to(2 if err else 1):
            click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def echo_json(document: object) -> None:
    echo([json.dumps(document, indent=2)])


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
            place = path if os.path.exists(path) else path.parent
            if not os.access(place, os.W_OK) or not os.path.isdir(path.parent):
                raise InputError(Problem(str(path), "It cannot be written.", "Check that its folder exists."))
        self.earlier = comparison.load(self.compare) if self.compare else None

    def write_files(self, reports: Sequence[HostReport]) -> list[str]:
        """Write the page and the JUnit file. Answer with what went wrong, so that the rest still gets out."""
        texts, failures = {}, []
        if self.html:
            from rocmfleet.report import page

            texts[self.html] = page.render(reports)
        if self.junit:
            from rocmfleet.report import junit

            texts[self.junit] = junit.render(reports)
        for path, text in texts.items():
            try:
                replace_file(path, text)
            except OSError as error:
                failures.append(f"{path} was not written: {error.strerror}.")
        return failures

    def finish(
        self, reports: Sequence[HostReport], *views: Iterable[str], judging: bool = False, **more: Any
    ) -> int:
        failures = self.write_files(reports)
        if self.earlier is not None:
            more["comparison"] = comparison.rows(self.earlier, reports)
            views = (comparison.lines(more["comparison"]), *views)
        if self.as_json:
            echo_json({"hosts": {report.name: as_data(report) for report in reports}, **more})
        else:
            echo(line for view in (*views, terminal.summary(reports)) for line in view)
        if failures:
            raise OutputError("\n".join(failures))
        return exit_status(reports, judging=judging)
