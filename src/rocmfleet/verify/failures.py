"""Why a program failed on the GPU, and which fixes are worth trying on this host."""

import json
import re
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rocmfleet.fixes.fix import Fix
from rocmfleet.plan.judgement import Situation
from rocmfleet.plan.results import Check


@dataclass(frozen=True)
class Cause:
    name: str
    signs: str
    advice: str
    fixes: tuple[str, ...] = ()


CANNOT_START = (
    "Name an interpreter that an ordinary user can run. Checks never run as an account that can use sudo, "
    "so one in such an account's private folder is out of their reach."
)
NATIVE = "Use libraries that are built for this GPU"
CAUSES = (
    Cause(
        "aperture violation",
        r"APERTURE_VIOLATION|beyond the largest legal address",
        f"{NATIVE}, with no unsafe override.",
        ("miopen-no-cache", "no-svm", "rdna1-coarse-grain"),
    ),
    Cause(
        "page not present",
        r"Page not present|Memory access fault by GPU",
        "Look at the kernel log and the firmware version.",
        ("no-svm", "vm-defaults", "iommu-passthrough", "hide-igpu"),
    ),
    Cause(
        "no binary for this GPU",
        r"NoBinaryForGpu|no kernel image is available|invalid device function|"
        r"TensileLibrary|Unable to find code object",
        NATIVE + ".",
        ("gfx-override", "hide-igpu", "rdna1-as-rdna2", "no-hipblaslt"),
    ),
    Cause(
        "invalid ISA",
        r"INVALID_ISA|ILLEGAL_INSTRUCTION|[Ii]nvalid ISA",
        "Take out any override of your own.",
        ("gfx-override", "hide-igpu"),
    ),
    Cause(
        "permission",
        r"/dev/(kfd|dri).*Permission denied|not (a )?member of .*(render|video)",
        "Add the user to `users`.",
    ),
    Cause(
        "out of memory",
        r"[Oo]ut of memory|OutOfMemory|OUT_OF_RESOURCES",
        "See what else holds the GPU's memory.",
        ("apu-memory",),
    ),
)
HANG = Cause(
    "hang",
    "",
    "Look for a ring timeout in the kernel log; `checks.timeout` sets the deadline.",
    ("miopen-fast-find", "no-sdma", "miopen-no-winograd", "iommu-passthrough"),
)
WRONG = Cause(
    "wrong answer",
    "",
    "Take out any override of your own; if there is none, suspect the card.",
    ("miopen-no-cache", "no-sdma", "no-hipblaslt"),
)
ON_CPU = Cause("ran on the CPU", "", "Install a ROCm build of it, and check the device mask and `users`.")
OTHER = Cause("error", "", "Run it by hand on the host.")


@dataclass(frozen=True)
class Adviser:
    host: Situation
    untried: Mapping[str, Fix]

    def failure(self, name: str, cause: Cause, detail: str) -> Check:
        known = (self.untried[one] for one in cause.fixes if one in self.untried)
        fitting = [
            fix.name + " (an experiment)" * bool(fix.risk) for fix in known if self.host.in_scope(fix.applies)
        ]
        hint = cause.advice + (f" Fixes that fit this host: {', '.join(fitting)}." if fitting else "")
        return Check(name, "failed", f"{cause.name}: {detail}", hint, cause.name)

    def crash(self, name: str, job: Mapping[str, Any]) -> Check:
        """For a job that did not exit 0."""
        lines, status = job["output"].strip().splitlines(), job["status"]
        for cause in CAUSES:
            for line in lines:
                if re.search(cause.signs, line):
                    return self.failure(name, cause, line.strip()[:300])
        if status is None:
            stuck = "; it cannot be killed, so the host needs a reboot" if job["stuck"] else ""
            return self.failure(name, HANG, f"stopped after {job['seconds']:.0f} s{stuck}")
        ended = signal.strsignal(-status) if -signal.NSIG < status < 0 else f"exit status {status}"
        return self.failure(name, OTHER, f"{ended}{': ' + lines[-1].strip()[:300] if lines else ''}")


def result_of(job: Mapping[str, Any], shape: Mapping[str, Any]) -> dict[str, Any]:
    """The result that a workload printed last; empty unless it has the keys of `shape`, with those types.

    The interpreter may be a user's, so it may have printed anything.
    """
    printed = re.findall(r"(?m)^RESULT (\{.*\})$", job.get("output", ""))
    try:
        result: dict[str, Any] = json.loads(printed[-1]) if printed else {}
    except (ValueError, RecursionError):
        return {}
    return (
        result if all(key in result and isinstance(result[key], kind) for key, kind in shape.items()) else {}
    )
