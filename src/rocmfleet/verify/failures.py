"""Why a program failed on the GPU, and which fixes are worth trying on this host."""

import json
import re
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rocmfleet.fixes.fix import Fix
from rocmfleet.host.checks.records import JobResult
from rocmfleet.plan.model.results import Cause, Check, Result
from rocmfleet.plan.policy.applicability import HostTraits


@dataclass(frozen=True)
class Remedy:
    advice: str
    fixes: tuple[str, ...] = ()


NOT_STARTED_HINT = (
    "Name an interpreter that an ordinary user can run. Checks never run as an account that can use sudo, "
    "so one in such an account's private folder is out of their reach."
)
NATIVE = "Use libraries that are built for this GPU"
# What ROCm and PyTorch print for each cause. The first that matches counts.
SIGNS = {
    Cause.APERTURE_VIOLATION: r"APERTURE_VIOLATION|beyond the largest legal address",
    Cause.PAGE_NOT_PRESENT: r"Page not present|Memory access fault by GPU",
    Cause.NO_BINARY: (
        r"NoBinaryForGpu|no kernel image is available|invalid device function|"
        r"TensileLibrary|Unable to find code object"
    ),
    Cause.INVALID_ISA: r"INVALID_ISA|ILLEGAL_INSTRUCTION|[Ii]nvalid ISA",
    Cause.PERMISSION: r"/dev/(kfd|dri).*Permission denied|not (a )?member of .*(render|video)",
    Cause.OUT_OF_MEMORY: r"[Oo]ut of memory|OutOfMemory|OUT_OF_RESOURCES",
}
REMEDIES = {
    Cause.APERTURE_VIOLATION: Remedy(
        f"{NATIVE}, with no unsafe override.", ("miopen-no-cache", "no-svm", "rdna1-coarse-grain")
    ),
    Cause.PAGE_NOT_PRESENT: Remedy(
        "Look at the kernel log and the firmware version.",
        ("no-svm", "vm-defaults", "iommu-passthrough", "hide-igpu"),
    ),
    Cause.NO_BINARY: Remedy(NATIVE + ".", ("gfx-override", "hide-igpu", "rdna1-as-rdna2", "no-hipblaslt")),
    Cause.INVALID_ISA: Remedy("Take out any override of your own.", ("gfx-override", "hide-igpu")),
    Cause.PERMISSION: Remedy("Add the user to `users`."),
    Cause.OUT_OF_MEMORY: Remedy("See what else holds the GPU's memory.", ("apu-memory",)),
    Cause.HANG: Remedy(
        "Look for a ring timeout in the kernel log; `checks.timeout` sets the deadline.",
        ("miopen-fast-find", "no-sdma", "miopen-no-winograd", "iommu-passthrough"),
    ),
    Cause.WRONG_ANSWER: Remedy(
        "Take out any override of your own; if there is none, suspect the card.",
        ("miopen-no-cache", "no-sdma", "no-hipblaslt"),
    ),
    Cause.ON_CPU: Remedy("Install a ROCm build of it, and check the device mask and `users`."),
    Cause.OTHER: Remedy("Run it by hand on the host."),
}


@dataclass(frozen=True)
class Adviser:
    host: HostTraits
    untried: Mapping[str, Fix]

    def failure(self, name: str, cause: Cause, detail: str) -> Check:
        """A failed check, with the fixes for its cause that fit the host and have not been tried."""
        remedy, fitting = REMEDIES[cause], []
        for fix in filter(None, map(self.untried.get, remedy.fixes)):
            if self.host.in_scope(fix.applies):
                fitting.append(f"{fix.name} (an experiment)" if fix.risk else fix.name)
        hint = remedy.advice
        if fitting:
            hint += f" Fixes that fit this host: {', '.join(fitting)}."
        return Check(name, Result.FAILED, f"{cause}: {detail}", hint, cause)

    def crash(self, name: str, job: JobResult) -> Check:
        """Find the cause for a job that did not exit 0."""
        lines, status = job["output"].strip().splitlines(), job["status"]
        for cause, signs in SIGNS.items():
            for line in lines:
                if re.search(signs, line):
                    return self.failure(name, cause, line.strip()[:300])
        if status is None:
            stuck = "; it cannot be killed, so the host needs a reboot" if job["stuck"] else ""
            return self.failure(name, Cause.HANG, f"stopped after {job['seconds']:.0f} s{stuck}")
        ended = signal.strsignal(-status) if -signal.NSIG < status < 0 else f"exit status {status}"
        return self.failure(name, Cause.OTHER, f"{ended}{': ' + lines[-1].strip()[:300] if lines else ''}")


def result_of(job: JobResult, shape: Mapping[str, Any]) -> dict[str, Any]:
    """The result that a workload printed last; empty unless it has the keys of `shape`, with those types.

    The interpreter may be a user's, so it may have printed anything.
    """
    printed = re.findall(r"(?m)^RESULT (\{.*\})$", job["output"])
    try:
        result: dict[str, Any] = json.loads(printed[-1]) if printed else {}
    except (ValueError, RecursionError):
        return {}
    return (
        result if all(key in result and isinstance(result[key], kind) for key, kind in shape.items()) else {}
    )
