"""No key of the schema can be accepted and then do nothing."""

import pytest

from rocmfleet.plan.self_contained import MECHANISMS
from rocmfleet.profile.resolve import RESOLVED_KEYS
from rocmfleet.profile.schema import schema
from tests.support.planning import foreign, host, package, plan

RUNTIME = "runtime: {build: x}\n"
# For each key, a profile without it, and the line that has to make a difference to the plan.
EXAMPLES = {
    "gpu": ("", "gpu: gfx1100"),
    "rocm": ("", "rocm: {version: 6.4}"),
    "fixes": ("", "fixes: [no-svm]"),
    "accept_risk": ("kernel_args: [nomodeset]\n", "accept_risk: [nomodeset]"),
    "module_options": ("", "module_options: {amdgpu: {noretry: 0}}"),
    "kernel_args": ("", "kernel_args: [iommu=pt]"),
    "env": ("", "env: {A: b}"),
    "prepend": ("", "prepend: {PATH: [/opt/a]}"),
    "devices": ("", "devices: [gfx1031]"),
    "services": ("", "services: [ollama]"),
    "users": ("", "users: [student1]"),
    "adopt": ("", "adopt: [/etc/modprobe.d/hand.conf]"),
    "runtime": ("", RUNTIME),
    "pythons": (RUNTIME, "pythons: [/opt/venv]"),
    "driver": ("", "driver: {source: amdgpu-dkms, version: 6.4.0}"),
    "tuning": ("fixes: [rocforge-tuning]\n", "tuning: {tile_k: 8}"),
    "onnx": ("", "onnx: {mode: auto}"),
    "power_cap": ("", "power_cap: 180"),
    "hold": ("", "hold: [kernel]"),
}
# These never change a plan's steps. Merging uses the first two up, and tests on lab hosts cover the others.
NOT_FOR_A_PLAN = ("extends", "without", "description", "checks", "reboot", "disk_unlock")


def test_each_key_has_exactly_one_reader():
    readers = [*RESOLVED_KEYS, *MECHANISMS, "extends", "without"]
    assert sorted(readers) == sorted(schema("profile")["properties"])


@pytest.mark.parametrize("key", [key for key in schema("profile")["properties"] if key not in NOT_FOR_A_PLAN])
def test_each_key_changes_what_is_done_to_a_host(key):
    without, line = EXAMPLES[key]
    hand_made = foreign({"/etc/modprobe.d/hand.conf": "options amdgpu noretry=1"})
    facts = host("gfx1031", modprobe_files=hand_made, packages=[package("linux-image-generic", "6.8")])

    def outcome(text):
        planned = plan(f"description: x\n{text}", facts)
        return planned.blocked, [change.step for change in planned.steps if change.step]

    assert outcome(without) != outcome(without + line)
