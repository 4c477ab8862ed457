"""Run the named scenarios, or all, and rewrite their rows in docs/figures.md and its chart."""

import compileall
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.scenarios import SCENARIOS
from lab.hosts import Lab
from tests.support.fleet import ROOT

RESULTS = Path(__file__).with_name("results.json")


def main(names: list[str]) -> None:
    if not set(names) <= set(SCENARIOS):
        sys.exit(f"Choose from: {' '.join(SCENARIOS)}")
    compileall.compile_dir(ROOT / "src", quiet=1)
    results, lab = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}, Lab("benchmark", 79)
    try:
        for name in names or SCENARIOS:
            results[name] = {}
            with tempfile.TemporaryDirectory(dir="/var/tmp") as root:
                for title, tools in SCENARIOS[name](lab, Path(root)):
                    results[name][title] = {
                        tool: [
                            round(median(run.seconds for run in runs), 3),
                            round(max(run.megabytes for run in runs)),
                        ]
                        for tool, runs in tools.items()
                    }
                    print(title, results[name][title], flush=True)
            RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    finally:
        lab.destroy()
    # Only now: a child starts with the peak memory of this process, and matplotlib is large.
    from benchmarks import page

    page.write({title: tools for name in SCENARIOS for title, tools in results.get(name, {}).items()})


main(sys.argv[1:])
