"""Reports for a person at a terminal. What several hosts share is shown once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from click import style

from rocmfleet.plan.results import Change, Check, Finding
from rocmfleet.report.model import BAD_STATES, HostReport
from rocmfleet.report.text import count, host_list, plain

Item = TypeVar("Item", bound=Hashable)
Cell = tuple[str, str | None]
LEVELS = {"error": "red", "warning": "yellow", "note": "cyan"}
MARKS: dict[str, Cell] = {
    "failed": ("FAIL", "red"),
    "awaiting-reboot": ("wait", "yellow"),
    "not-checked": ("?", "yellow"),
    "passed": ("ok", "green"),
    "skipped": ("-", None),
}
NEXT_STEPS = {
    "changes-pending": "`rocmfleet apply` makes the changes; `rocmfleet rollout` also reboots and verifies.",
    "reboot-pending": "`rocmfleet rollout` reboots the hosts that are idle, and verifies them.",
}


def colour_of(state: str) -> str:
    return "green" if state == "ok" else "red" if state in BAD_STATES else "yellow"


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
        [(plain(one), None) if isinstance(one, str) else (plain(one[0]), one[1]) for one in row]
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
    if finding.hint:
        yield "  " + plain(finding.hint)


def check_lines(check: Check, hosts: str = "") -> Iterator[str]:
    head = style(check.result.replace("-", " "), fg=MARKS[check.result][1], bold=True)
    yield f"{head}{' ' + plain(hosts) if hosts else ''}: " + plain(f"{check.name}: {check.detail}")
    if check.hint:
        yield "  " + plain(check.hint)


def changes(reports: Sequence[HostReport]) -> Iterator[str]:
    reboot = Change("", "then a reboot is needed")
    found = shared(
        reports,
        lambda one: [
            *(Change(c.target, c.action, c.diff) for c in one.changes),
            *[reboot] * (one.reboot and bool(one.changes)),
        ],
    )
    by_hosts = defaultdict(list)
    for change, hosts in sorted(found.items(), key=lambda pair: pair[0] == reboot):
        by_hosts[tuple(hosts)].append(change)
    for names, listed in sorted(by_hosts.items(), key=lambda pair: (pair[1] == [reboot], -len(pair[0]))):
        yield style(plain(host_list(list(names))), fg="blue", bold=True)
        yield from ("  " + line for change in listed for line in change_lines(change))
        yield ""


def remarks(
    reports: Sequence[HostReport], results: Sequence[str] = ("failed", "not-checked")
) -> Iterator[str]:
    """Everything that needs a person, each with its next step; the worst comes last."""
    findings = shared(reports, lambda report: report.findings)
    checks = shared(
        reports, lambda report: (Check(c.name, c.result, c.detail, c.hint) for c in report.checks)
    )
    for level in ("note", "warning"):
        yield from (
            line
            for one, hosts in findings.items()
            if one.level == level
            for line in finding_lines(one, host_list(hosts))
        )
    for result in reversed(results):
        yield from (
            line
            for one, hosts in checks.items()
            if one.result == result
            for line in check_lines(one, host_list(hosts))
        )
    yield from (
        line
        for one, hosts in findings.items()
        if one.level == "error"
        for line in finding_lines(one, host_list(hosts))
    )


def overview_row(report: HostReport) -> list[Cell | str]:
    state, generation = (
        (report.state, colour_of(report.state)),
        "" if report.generation is None else str(report.generation),
    )
    return [
        report.name,
        state,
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
        shared(reports, lambda report: (check.name for check in report.checks if check.result != "skipped"))
    )
    rows: list[list[Cell | str]] = [
        [one.name, (one.state, colour_of(one.state)), *(mark(one, name) for name in names)] for one in reports
    ]
    yield from table(["Host", "State", *(str(number) for number, _ in enumerate(names, 1))], rows)
    yield ""
    yield from (plain(f"{number:3} {name}") for number, name in enumerate(names, 1))
    skipped = shared(
        reports, lambda report: ((c.name, c.detail) for c in report.checks if c.result == "skipped")
    )
    for (name, why), hosts in skipped.items():
        yield plain(
            f"  - {name} skipped{'' if len(hosts) == len(reports) else ' on ' + host_list(hosts)}: {why}"
        )
    timed = shared(reports, lambda report: (c.name for c in report.checks if c.speedup))
    for name in timed:
        found = [c.speedup for one in reports for c in one.checks if c.name == name and c.speedup]
        yield plain(
            f"    {name}: {min(found):.1f}x{f' to {max(found):.1f}x' * (len(found) > 1)} the CPU's speed"
        )
    yield ""


def summary(reports: Sequence[HostReport]) -> Iterator[str]:
    states = Counter(report.state for report in reports)
    if off := [report.name for report in reports if report.state == "unreachable"]:
        yield plain(f"Switched off or out of reach: {host_list(off, 40)}")
    yield f"{count(len(reports), 'host')}: " + ", ".join(
        style(f"{n} {state}", fg=colour_of(state)) for state, n in states.most_common()
    )
    if not any(report.profile for report in reports):
        # After a rollback or a removal, `rollout` would offer the profile again.
        yield from ["Reboot the hosts that need it when it suits you."] * ("reboot-pending" in states)
    elif not states.keys() & {"failed", "rolled-back"}:
        yield from [NEXT_STEPS[state] for state in NEXT_STEPS if state in states][:1]


def history(reports: Sequence[HostReport]) -> Iterator[str]:
    for report in (one for one in reports if one.generation is not None):
        yield style(plain(report.name), fg="blue", bold=True) + f" is at generation {report.generation}"
        rows = [
            [one["when"], str(one["generation"]), "yes" if one["kept"] else "", one["who"], one["what"]]
            for one in report.history
        ]
        yield from (
            "  " + line
            for line in (
                table(["When", "Generation", "Kept", "Who", "What"], rows)
                if rows
                else ["It has never been changed."]
            )
        )
        yield ""
