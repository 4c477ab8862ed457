"""The HTML report in a real browser."""

import shutil

import pytest

from rocmfleet.hardware.gpus import Gpu
from rocmfleet.plan.model.results import Change, Check, Finding
from rocmfleet.report import page
from rocmfleet.report.model import HostReport

pytestmark = pytest.mark.slow
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


def report(number):
    gpu = Gpu(("gfx1010", "gfx1031", "gfx1100", "gfx90a")[number % 4], "0000:03:00.0", 0)
    known = {
        "gpus": (gpu,),
        "rocm": ("6.2.4", "6.4.0")[number % 7 == 0],
        "kernel": "6.12.48-amd64",
        "firmware": "firmware-amd-graphics 20250410-2",
    }
    name, passed = f"ws{number:03}", Check("workload conv2d", "passed", "no aperture violation")
    if number % 50 == 0:
        failed = Check(
            "workload conv2d",
            "failed",
            "aperture violation: <img src=x onerror=alert(1)>",
            "Use libraries that are built for this GPU.",
        )
        return HostReport(name, "failed", checks=(failed,), **known)
    if number % 67 == 0:
        return HostReport(
            name,
            "unreachable",
            findings=(Finding("error", "Could not connect", "Check that it is switched on."),),
        )
    drift = (Change("/etc/environment", "update", "-A=b\n+A=c\n"),) * (number % 45 == 0)
    return HostReport(name, "changes-pending" if drift else "ok", checks=(passed,), changes=drift, **known)


def test_two_hundred_hosts_can_be_filtered(tmp_path):
    from playwright.sync_api import sync_playwright

    (tmp_path / "fleet.html").write_text(page.render([report(number) for number in range(1, 201)]))
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page(
            viewport={"width": 1400, "height": 900}
        )
        fetched = []
        tab.on("request", lambda request: fetched.append(request.url))
        tab.goto((tmp_path / "fleet.html").as_uri())
        tab.screenshot(path=tmp_path / "fleet.png")
        rows = tab.locator("tbody tr:visible")

        assert (rows.count(), len(fetched), tab.locator("img").count()) == (200, 1, 0)
        assert "failed" in rows.first.inner_text()
        tab.fill("#search", "aperture")
        assert rows.count() == 4
        tab.fill("#search", "gfx1031")
        assert rows.count() == 50
        tab.click("button[data-state=changes-pending]")
        assert rows.count() == 1
