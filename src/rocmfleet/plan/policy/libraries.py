"""Whether a ROCm release has math kernels for the GPUs that programs will see."""

from rocmfleet.fixes.fix import within
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.model.desired import Desired
from rocmfleet.plan.policy import devices, overrides
from rocmfleet.profile.model import is_core_sdk

# What AMD's classic rocBLAS packages are reported to hold. It serves only until they are installed.
EXPECTED = {
    **dict.fromkeys(("gfx908", "gfx90a", "gfx1030"), ""),
    **dict.fromkeys(("gfx900", "gfx906"), "<6.4"),
    **dict.fromkeys(("gfx1100", "gfx1101", "gfx1102"), ">=5.5"),
    **dict.fromkeys(("gfx1010", "gfx1012"), ">=6.2"),
    **dict.fromkeys(("gfx1200", "gfx1201"), ">=6.4"),
    **dict.fromkeys(("gfx1150", "gfx1151"), ">=6.4.4"),
    "gfx942": ">=6.0",
    "gfx950": ">=7.0",
}


def check(draft: Draft, desired: Desired, *, new_packages: bool) -> None:
    """Warn of each visible GPU that the installed release, or the one that is coming, has no kernels for."""
    installed, coming = draft.snapshot.rocm, desired.rocm
    if installed and not new_packages:
        version, known, verb = installed.version, installed.blas_targets, "has no"
    elif new_packages and coming and coming.source == "amd" and not is_core_sdk(coming.version):
        known = frozenset(target for target, releases in EXPECTED.items() if within(coming.version, releases))
        version, verb = coming.version, "is not known to have"
    else:
        return
    for gpu in devices.visible([gpu for gpu in draft.snapshot.gpus if gpu.for_compute], desired.env):
        target = overrides.effective_target(gpu, desired.env, version)
        if known and target not in known:
            helps = overrides.SUBSTITUTES.get(gpu.gfx) in known
            hint = "Use the fix `gfx-override`." if helps else "Choose a release that supports this GPU."
            draft.warn(f"The rocBLAS of ROCm {version} {verb} kernels for {target}.", hint)
