"""One self-contained HTML page of the fleet."""

import time
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from rocmfleet.report.model import BAD_STATES, HostReport
from rocmfleet.report.text import plain

TONES = ("bad", "wait", "good")


def tone(state: str) -> str:
    return (
        "good"
        if state in ("ok", "passed")
        else "bad"
        if state in BAD_STATES
        else "idle"
        if state == "skipped"
        else "wait"
    )


def render(reports: Sequence[HostReport]) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["tone"] = tone
    template = environment.from_string((files("rocmfleet.report") / "page.html").read_text())
    columns = {"GPUs": "gpu_names", "ROCm": "rocm", "Kernel": "kernel", "Firmware": "firmware"}
    page = template.render(
        made=time.strftime("%Y-%m-%d %H:%M %Z"),
        hosts=sorted(reports, key=lambda report: (TONES.index(tone(report.state)), report.state)),
        states=Counter(report.state for report in reports).most_common(),
        spread={
            title: Counter(getattr(one, key) or "none" for one in reports if one.kernel).most_common()
            for title, key in columns.items()
        },
    )
    return plain(page)
