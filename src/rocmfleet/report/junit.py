"""JUnit XML for CI: a suite for each host, a case for each check."""

from collections.abc import Sequence

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from rocmfleet.plan.model.results import HostStatus, Level, Result
from rocmfleet.report.model import BAD_STATUSES, HostReport
from rocmfleet.text import plain


def suite_of(report: HostReport) -> TestSuite:
    suite, host = TestSuite(plain(report.name)), plain(report.name)
    overall = TestCase("state", host)
    said = plain(
        "; ".join(
            [report.status, *(finding.message for finding in report.findings if finding.level == Level.ERROR)]
        )
    )
    if report.status != HostStatus.OK:
        overall.result = [Error(said) if report.status in BAD_STATUSES else Skipped(said)]
    suite.add_testcase(overall)
    for check in report.checks:
        case = TestCase(plain(check.name), host, check.seconds)
        if check.result == Result.FAILED:
            case.result = [
                Failure(plain(f"{check.detail} {check.hint}".strip()), check.cause and check.cause.value)
            ]
        elif check.result != Result.PASSED:
            case.result = [Skipped(plain(f"{check.result}: {check.detail}"))]
        suite.add_testcase(case)
    return suite


def render(reports: Sequence[HostReport]) -> str:
    document = JUnitXml("rocmfleet")
    for report in reports:
        document.add_testsuite(suite_of(report))
    document.update_statistics()
    return '<?xml version="1.0" encoding="utf-8"?>\n' + str(document.tostring().decode())
