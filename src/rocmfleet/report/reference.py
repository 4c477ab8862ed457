"""Reference text that comes from data: a fix of the catalogue, and a resolved profile."""

from collections.abc import Iterator
from typing import Any

from rocmfleet.fixes.fix import Fix
from rocmfleet.profile.document import Trail
from rocmfleet.profile.merge import Merged

EVIDENCE = {
    "source": "Its effect was read in source code or vendor documentation.",
    "reported": "Users report that it helps.",
    "none": "Nothing shows that it helps.",
}
DERIVED = {
    "safe-override": "HSA_OVERRIDE_GFX_VERSION, chosen from the real GPU",
    "rdna2-override": "HSA_OVERRIDE_GFX_VERSION=10.3.0",
    "unified-memory": "ttm.pages_limit (amdttm with amdgpu-dkms), from the host's RAM",
    "unblacklist": "nothing; it comments out `blacklist amdgpu` and `install amdgpu /bin/false`",
    "hide-igpu": "ROCR_VISIBLE_DEVICES, with the discrete GPUs",
    "tuning": (
        "ROCFORGE_BLOCK_SIZE, _WARP_SIZE, _USE_LDS, _LDS_SIZE, _TILE_K, _TILE_N, "
        "_OFFLOAD_ARCH and _HIPCC_FLAGS"
    ),
}


def fix_facts(fix: Fix) -> dict[str, str]:
    verdict = "Refused as harmful" if fix.harmful_elsewhere else "Without effect"
    instead = f" Use {fix.elsewhere['instead']}." if "instead" in fix.elsewhere else ""
    facts = {
        "Symptom": fix.symptom,
        "Sets": ", ".join([*map(str, fix.settings), *([DERIVED[fix.derived]] if fix.derived else [])]),
        "Applies to": str(fix.applies),
        "Elsewhere": f"{verdict}. {fix.elsewhere['why'].strip()}{instead}" if fix.elsewhere else "",
        "Needs accept_risk": fix.risk,
        "Mistaken for": ", ".join(fix.mistaken_for),
        "Downside": fix.downside,
        "Evidence": EVIDENCE[fix.evidence],
        "Sources": "; ".join(fix.sources),
        "Verified by": fix.verified_by,
    }
    return {title: text for title, text in facts.items() if text}


def resolved_rows(merged: Merged, node: Any = None, trail: Trail = ()) -> Iterator[list[str]]:
    """Each value of a resolved profile, with the line that it came from."""
    node = node if trail else merged.data
    name = ".".join(map(str, trail))
    if isinstance(node, dict):
        for key, value in node.items():
            yield from resolved_rows(merged, value, (*trail, key))
    elif isinstance(node, list):
        yield from ([name, item, merged.origins[(*trail, item)]] for item in node)
    else:
        yield [name, node, merged.origins[trail]]
