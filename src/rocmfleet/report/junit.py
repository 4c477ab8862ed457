"""JUnit XML for CI: a suite for each host, a case for each check."""

from collections.abc import Sequence

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from rocmfleet.report.model import BAD_STATES, HostReport
from rocmfleet.report.text import plain


def suite_of(report: HostReport) -> TestSuite:
    suite, host = TestSuite(plain(report.name)), plain(report.name)
    overall = TestCase("state", host)
    said = plain("; ".join([report.state, *(one.message for one in report.findings if one.level == "error")]))
    if report.state != "ok":
        overall.result = [Error(said) if report.state in BAD_STATES else Skipped(said)]
    suite.add_testcase(overall)
    for check in report.checks:
        case = TestCase(plain(check.name), host, check.seconds)
        if check.result == "failed":
            case.result = [Failure(plain(f"{check.detail} {check.hint}".strip()), check.cause or None)]
        elif check.result != "passed":
            case.result = [Skipped(plain(f"{check.result}: {check.detail}"))]
        suite.add_testcase(case)
    return suite


def render(reports: Sequence[HostReport]) -> str:
    document = JUnitXml("rocmfleet")
    for report in reports:
        document.add_testsuite(suite_of(report))
    document.update_statistics()
    return '<?xml version="1.0" encoding="utf-8"?>\n' + str(document.tostring().decode())
