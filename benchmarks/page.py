"""The benchmark's table and chart in the docs."""

from collections.abc import Iterator, Mapping

from matplotlib import pyplot

from benchmarks.job import SSH, STOCK
from tests.support.docs import fill
from tests.support.fleet import ROOT

Rows = Mapping[str, Mapping[str, list[float]]]
"""By title and tool: median seconds, and peak megabytes."""
PEERS = ("Ansible", "Mitogen", STOCK)
FLOORS = (SSH, "pyinfra --version")


def ratios(tools: Mapping[str, list[float]], tool: str) -> str:
    if tool in (*PEERS, *FLOORS):
        return ""
    seconds = tools[tool][0]
    faster = [f"{tools[peer][0] / seconds:.1f}x as fast as {peer}" for peer in PEERS if peer in tools]
    return "; ".join(
        [*faster, *(f"{seconds / tools[one][0]:.1f}x the time of {one}" for one in FLOORS if one in tools)]
    )


def table(rows: Rows) -> Iterator[str]:
    yield "| Work | Command | Seconds | MB | Ratio |\n|---|---|--:|--:|---|"
    for title, tools in rows.items():
        for index, (tool, (seconds, megabytes)) in enumerate(tools.items()):
            memory = "" if tool in (*PEERS, *FLOORS) else megabytes
            yield f"| {'' if index else title} | {tool} | {seconds:.2f} | {memory} | {ratios(tools, tool)} |"


def write(rows: Rows) -> None:
    page = ROOT / "docs/figures.md"
    page.write_text(fill(page.read_text(), "benchmark", table(rows)))
    compared = {title: tools for title, tools in rows.items() if STOCK in tools}
    if not compared:
        return
    heights = [len(tools) + 1 for tools in compared.values()]
    figure, axes = pyplot.subplots(
        len(compared),
        squeeze=False,
        figsize=(8, 0.27 * sum(heights) + 0.5),
        height_ratios=heights,
        layout="constrained",
    )
    for (panel,), (title, tools) in zip(axes, compared.items(), strict=True):
        colours = ["#9aa4af" if tool in (*PEERS, SSH) else "#c8372d" for tool in tools]
        panel.bar_label(
            panel.barh(list(tools), [found[0] for found in tools.values()], color=colours), fmt=" %.2f s"
        )
        panel.set_title(title, loc="left", fontweight="bold")
        panel.invert_yaxis()
        panel.set_xticks([])
        panel.margins(x=0.12)
        panel.spines[:].set_visible(False)
    figure.savefig(ROOT / "docs/benchmark.png", dpi=100)
