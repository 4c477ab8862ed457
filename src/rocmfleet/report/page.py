"""One self-contained HTML page of the fleet."""

import time
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from rocmfleet.plan.model.results import HostStatus, Result
from rocmfleet.report.model import BAD_STATUSES, HostReport
from rocmfleet.text import plain

TONES = ("bad", "wait", "good")


def tone(verdict: HostStatus | Result) -> str:
    """The CSS class for a host's status or a check's result."""
    if verdict in (HostStatus.OK, Result.PASSED):
        return "good"
    if verdict in BAD_STATUSES:
        return "bad"
    return "idle" if verdict == Result.SKIPPED else "wait"


def render(reports: Sequence[HostReport]) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["tone"] = tone
    template = environment.from_string((files("rocmfleet.report") / "page.html").read_text())
    columns = {"GPUs": "gpu_names", "ROCm": "rocm", "Kernel": "kernel", "Firmware": "firmware"}
    page = template.render(
        made=time.strftime("%Y-%m-%d %H:%M %Z"),
        hosts=sorted(reports, key=lambda report: (TONES.index(tone(report.status)), report.status)),
        states=Counter(report.status for report in reports).most_common(),
        spread={
            title: Counter(
                getattr(report, key) or "none" for report in reports if report.kernel
            ).most_common()
            for title, key in columns.items()
        },
    )
    return plain(page)
