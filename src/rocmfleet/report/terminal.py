"""Reports for a person at a terminal. What several hosts share is shown once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from click import style

from rocmfleet.plan.model.results import Action, Change, Check, Finding, HostStatus, Level, Result
from rocmfleet.report.model import BAD_STATUSES, HistoryRow, HostReport
from rocmfleet.text import count, host_list, plain

Item = TypeVar("Item", bound=Hashable)
Cell = tuple[str, str | None]
LEVELS = {Level.ERROR: "red", Level.WARNING: "yellow", Level.NOTE: "cyan"}
REBOOT_NEEDED = "then a reboot is needed"
MARKS: dict[str, Cell] = {
    Result.FAILED: ("FAIL", "red"),
    Result.AWAITING_REBOOT: ("wait", "yellow"),
    Result.NOT_CHECKED: ("?", "yellow"),
    Result.PASSED: ("ok", "green"),
    Result.SKIPPED: ("-", None),
}
NEXT_STEPS = {
    HostStatus.CHANGES_PENDING: (
        "`rocmfleet apply` makes the changes; `rocmfleet rollout` also reboots and verifies."
    ),
    HostStatus.REBOOT_PENDING: "`rocmfleet rollout` reboots the hosts that are idle, and verifies them.",
}


def colour_of(status: HostStatus) -> str:
    if status == HostStatus.OK:
        return "green"
    return "red" if status in BAD_STATUSES else "yellow"


def shared(
    reports: Iterable[HostReport], items: Callable[[HostReport], Iterable[Item]]
) -> dict[Item, list[str]]:
    hosts = defaultdict(list)
    for report in reports:
        for item in dict.fromkeys(items(report)):
            hosts[item].append(report.name)
    return hosts


def table(heading: Sequence[str], body: Iterable[Sequence[Cell | str]]) -> Iterator[str]:
    rows = [heading, *body]
    cells = [
        [(plain(cell), None) if isinstance(cell, str) else (plain(cell[0]), cell[1]) for cell in row]
        for row in rows
    ]
    widths = [max(len(text) for text, _ in column) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        padded = (
            (style(text, fg=colour, bold=not number) if colour or not number else text)
            + " " * (width - len(text))
            for (text, colour), width in zip(row, widths, strict=True)
        )
        yield "  ".join(padded).rstrip()


def change_lines(change: Change, *, diff: bool = True) -> Iterator[str]:
    yield style(plain(f"{change.action} {change.target}".strip()), bold=True)
    for line in plain(change.diff).splitlines() if diff else ():
        colour = (
            None if line.startswith(("---", "+++")) else {"+": "green", "-": "red", "@": "cyan"}.get(line[:1])
        )
        yield "  " + (style(line, fg=colour) if colour else line)


def finding_lines(finding: Finding, hosts: str = "") -> Iterator[str]:
    head = style(finding.level, fg=LEVELS[finding.level], bold=True)
    yield f"{head}{' ' + plain(hosts) if hosts else ''}: " + plain(finding.message).replace("\n", "\n    ")
    if finding.advice:
        yield "  " + plain(finding.advice)


def check_lines(check: Check, hosts: str = "") -> Iterator[str]:
    head = style(check.result.replace("-", " "), fg=MARKS[check.result][1], bold=True)
    yield f"{head}{' ' + plain(hosts) if hosts else ''}: " + plain(f"{check.name}: {check.detail}")
    if check.hint:
        yield "  " + plain(check.hint)


def changes(reports: Sequence[HostReport]) -> Iterator[str]:
    """Each change once, under the hosts that have it. What most hosts share comes first."""
    reboot = Change(REBOOT_NEEDED, Action.CHECK)

    def shown(report: HostReport) -> list[Change]:
        listed = [Change(change.target, change.action, change.diff) for change in report.changes]
        return [*listed, reboot] if listed and report.reboot else listed

    by_hosts = defaultdict(list)
    for change, hosts in sorted(shared(reports, shown).items(), key=lambda pair: pair[0] == reboot):
        by_hosts[tuple(hosts)].append(change)
    for names, listed in sorted(by_hosts.items(), key=lambda pair: (pair[1] == [reboot], -len(pair[0]))):
        yield style(plain(host_list(list(names))), fg="blue", bold=True)
        yield from ("  " + line for change in listed for line in change_lines(change))
        yield ""


def remarks(
    reports: Sequence[HostReport], results: Sequence[Result] = (Result.FAILED, Result.NOT_CHECKED)
) -> Iterator[str]:
    """Everything that needs a person, each with its next step; the worst comes last."""
    findings = shared(reports, lambda report: report.findings)
    checks = shared(
        reports,
        lambda report: (Check(check.name, check.result, check.detail, check.hint) for check in report.checks),
    )

    def findings_at(level: Level) -> Iterator[str]:
        for finding, hosts in findings.items():
            if finding.level == level:
                yield from finding_lines(finding, host_list(hosts))

    yield from findings_at(Level.NOTE)
    yield from findings_at(Level.WARNING)
    for result in reversed(results):
        for check, hosts in checks.items():
            if check.result == result:
                yield from check_lines(check, host_list(hosts))
    yield from findings_at(Level.ERROR)


def status_cell(report: HostReport) -> Cell:
    return report.status, colour_of(report.status)


def overview_row(report: HostReport) -> list[Cell | str]:
    generation = "" if report.generation is None else str(report.generation)
    return [
        report.name,
        status_cell(report),
        report.gpu_names,
        report.rocm or "-",
        report.kernel,
        report.profile,
        generation,
    ]


def overview(reports: Sequence[HostReport]) -> Iterator[str]:
    yield from table(
        ["Host", "State", "GPUs", "ROCm", "Kernel", "Profile", "Generation"], map(overview_row, reports)
    )
    yield ""


def mark(report: HostReport, name: str) -> Cell:
    results = {check.result for check in report.checks if check.name == name}
    return next((cell for result, cell in MARKS.items() if result in results), ("", None))


def matrix(reports: Sequence[HostReport]) -> Iterator[str]:
    """Hosts against checks. The checks are numbered, or twenty of them would not fit a terminal."""
    names = list(
        shared(
            reports, lambda report: (check.name for check in report.checks if check.result != Result.SKIPPED)
        )
    )
    rows: list[list[Cell | str]] = [
        [report.name, status_cell(report), *(mark(report, name) for name in names)] for report in reports
    ]
    yield from table(["Host", "State", *(str(number) for number, _ in enumerate(names, 1))], rows)
    yield ""
    yield from (plain(f"{number:3} {name}") for number, name in enumerate(names, 1))
    skipped = shared(
        reports,
        lambda report: (
            (check.name, check.detail) for check in report.checks if check.result == Result.SKIPPED
        ),
    )
    for (name, why), hosts in skipped.items():
        where = "" if len(hosts) == len(reports) else " on " + host_list(hosts)
        yield plain(f"  - {name} skipped{where}: {why}")
    speedups = defaultdict(list)
    for check in (check for report in reports for check in report.checks):
        if check.speedup:
            speedups[check.name].append(check.speedup)
    for name, measured in speedups.items():
        up_to = f" to {max(measured):.1f}x" if len(measured) > 1 else ""
        yield plain(f"    {name}: {min(measured):.1f}x{up_to} the CPU's speed")
    yield ""


def summary(reports: Sequence[HostReport]) -> Iterator[str]:
    """How many hosts have each status, and what to do next."""
    statuses = Counter(report.status for report in reports)
    if off := [report.name for report in reports if report.status == HostStatus.UNREACHABLE]:
        yield plain(f"Switched off or out of reach: {host_list(off, 40)}")
    yield f"{count(len(reports), 'host')}: " + ", ".join(
        style(f"{number} {status}", fg=colour_of(status)) for status, number in statuses.most_common()
    )
    if not any(report.profile for report in reports):
        # After a rollback or a removal, `rollout` would offer the profile again.
        if HostStatus.REBOOT_PENDING in statuses:
            yield "Reboot the hosts that need it when it suits you."
    elif not statuses.keys() & {HostStatus.FAILED, HostStatus.ROLLED_BACK}:
        yield from [text for status, text in NEXT_STEPS.items() if status in statuses][:1]


def history_row(row: HistoryRow) -> list[str]:
    commit = (row.commit or "")[:10] + ("+" if row.uncommitted else "")
    what = f"{row.message} ({row.what})" if row.message else row.what
    return [row.when, str(row.generation), "yes" if row.kept else "", row.who, commit, " ".join(what.split())]


def history(reports: Sequence[HostReport]) -> Iterator[str]:
    for report in reports:
        if report.generation is None:
            continue
        yield style(plain(report.name), fg="blue", bold=True) + f" is at generation {report.generation}"
        rows = list(map(history_row, report.history))
        if rows:
            yield from (
                "  " + line for line in table(["When", "Generation", "Kept", "Who", "Commit", "What"], rows)
            )
        else:
            yield "  It has never been changed."
        yield ""
