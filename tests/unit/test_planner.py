import json

import pytest

from rocmfleet.host import parameters, paths, state
from rocmfleet.host.wire import HostError
from rocmfleet.plan import bootmenu, planner, readiness
from rocmfleet.plan.desired import Desired
from rocmfleet.plan.goals import Rollback
from rocmfleet.plan.snapshot import Snapshot
from tests.support.fleet import ROOT
from tests.support.planning import KERNEL, host, kernel_fact, plan, said

OPTION = "module_options: {amdgpu: {noretry: 0}}"
MENU = """\
   set default="${next_entry}"
   set default="%s"
menuentry 'Linux' --id 'simple' {
\tlinux /boot/vmlinuz-6.12.10 ro
submenu 'Advanced' --id 'advanced' {
\tmenuentry 'Linux 6.12.10' --id 'new' {
\t\tlinux /boot/vmlinuz-6.12.10 ro
\tmenuentry 'Linux 6.12.9' --id 'old' {
\t\tlinux /boot/vmlinuz-6.12.9 ro
"""
GRUB = {"grub-menu": MENU % 0, "systemd": "yes"}


@pytest.mark.parametrize(
    ("menu", "saved", "kernel"),
    [
        ("", "", "6.12.10"),
        (MENU % 0, "saved_entry=old", "6.12.10"),
        (MENU % "1>1", "", "6.12.9"),
        (MENU % "Advanced>Linux 6.12.9", "", "6.12.9"),
        (MENU % "${saved_entry}", "saved_entry=advanced>old", "6.12.9"),
        (MENU % 0, "next_entry=advanced>old", "6.12.9"),
        ("", "saved_entry=0a1b-6.12.9", "6.12.9"),
    ],
)
def test_the_kernel_that_boots_next(menu, saved, kernel):
    assert bootmenu.next_kernel(["6.12.9", "6.12.10"], menu, saved) == kernel


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("int", "-1 0x10 010 +3 2147483647", "off 08 1.0 2147483648 1k"),
        ("uint", "4294967295", "-1 -0 4294967296"),
        ("hexint", "0xfffd7fff", "0x1ffffffff fffd"),
        ("ulong", "18446744073709551615", "-1"),
        ("bool", "1 N off", "2 maybe"),
        ("array of int", "1,2", "1,x"),
        ("string", "1000,2000", "x" * 256),
    ],
)
def test_values_as_the_kernel_parses_them(kind, good, bad):
    assert not any(parameters.objection(kind, value) for value in good.split())
    assert all(parameters.objection(kind, value) for value in bad.split())


def test_live_values_compare_as_numbers():
    assert (
        plan("module_options: {amdgpu: {ppfeaturemask: 4294426623}}", host("gfx1031")).checks[0].result
        == "passed"
    )
    assert parameters.same("off", "N") and not parameters.same("010", "10")


def test_a_name_is_checked_against_the_next_kernel_not_the_running_one():
    facts = host("gfx942") | kernel_fact("6.13.0") | {"modinfo 6.13.0 amdgpu": "\nnoretry:int\n"}
    assert "6.13.0, which boots next, has no parameter `mtype_local`" in said(
        plan("fixes: [mtype-local]", facts)
    )


def test_foreign_files_are_read_in_kmods_order():
    files = {
        "modprobe /etc/modprobe.d/a.conf": "# blacklist amdgpu\noptions radeon noretry=1\nsoftdep amdgpu pre: vfio",
        "modprobe /usr/lib/modprobe.d/a.conf": "blacklist amdgpu",
    }
    assert [one.level for one in plan(OPTION, host("gfx1031") | files).findings] == ["note"]
    late = plan(
        OPTION, host("gfx1031") | {"modprobe /lib/modprobe.d/zzz.conf": "\noptions amdgpu \\\n noretry=1"}
    )
    assert (late.checks[0].result, "zzz.conf:2" in said(late)) == ("failed", True)


def test_a_stray_override_is_reported():
    facts = host("gfx1100") | {"variables /etc/profile.d/x.sh": "\nexport HSA_OVERRIDE_GFX_VERSION="}
    assert "/etc/profile.d/x.sh:2 sets HSA_OVERRIDE_GFX_VERSION=" in said(plan("gpu: rdna3", facts))


def test_a_parameter_that_the_loaded_module_does_not_show_is_never_a_pass():
    first = plan("module_options: {amdgpu: {vm_fragment_size: 9}}", host("gfx1031"))
    content = next(change for change in first.changes if change.target == paths.MODPROBE).step.arguments[
        "content"
    ]
    image = json.dumps({"signature": "", "whole": True, "files": {paths.MODPROBE: content}, "driver": ""})
    facts = host("gfx1031") | {"file " + paths.MODPROBE: content, "mode " + paths.MODPROBE: "100644 0"}
    facts["state"] = json.dumps(state.empty() | {"files": {paths.MODPROBE: content}})
    later = plan("module_options: {amdgpu: {vm_fragment_size: 9}}", facts, image=image)
    assert [check.result for check in later.checks] == ["not-checked"]


def test_a_trial_is_armed_first_and_leaves_room_for_a_kernel():
    found = plan(OPTION, host("gfx1031") | GRUB)
    assert [change.action for change in found.changes] == ["arm", "create", "rebuild", "run"]
    assert not plan(OPTION, host("gfx1031"), space=str(100 << 20)).held
    assert "/boot has 100 MiB free" in said(plan(OPTION, host("gfx1031") | GRUB, space=str(100 << 20)))
    on_lvm = plan(OPTION, host("gfx1031") | GRUB, grub='{"obstacle": "GRUB cannot write", "links": true}')
    assert "No trial boot is possible here, as GRUB cannot write" in said(on_lvm)


def test_images_that_the_host_has_frozen_are_not_rebuilt():
    assert plan(OPTION, host("gfx1031") | {"initramfs-policy": "update_initramfs=no\n"}).held == "refused"


DKMS = kernel_fact(KERNEL, "updates/dkms/amdgpu.ko")


@pytest.mark.parametrize(
    ("facts", "phrase"),
    [
        ({}, ""),
        (DKMS, ""),
        (DKMS | kernel_fact("6.13.0"), "6.13.0, which boots next, has no DKMS build"),
        ({"packages": "amdgpu-dkms 1:6 installed"}, "has no DKMS build"),
        ({"packages": "linux-image-6.13 1 half-configured"}, "linux-image-6.13 (half-configured)"),
        (DKMS | {"secure-boot": "/var/lib/dkms/mok.pub"}, "not enrolled"),
        ({"secure-boot": "/var/lib/dkms/mok.pub"}, ""),
        ({"cmdline": "ro modprobe.blacklist=nouveau,amdgpu"}, "modprobe.blacklist"),
        ({"modprobe /run/modprobe.d/x.conf": "install amdgpu /bin/false"}, "/run/modprobe.d/x.conf:1"),
        ({f"image {KERNEL}": '{"whole": false}'}, "missing or damaged"),
    ],
)
def test_what_forbids_a_reboot(facts, phrase):
    judged = readiness.judge(plan("kernel_args: [iommu=pt]", host("gfx1031") | facts))
    assert bool(judged.held) == bool(phrase)
    assert phrase in said(judged)


def test_amds_repository_is_pinned_and_a_distribution_package_is_named():
    found = plan(
        "rocm: {version: 6.4.0, source: amd}",
        host("gfx1100", rocm="", packages="rocminfo 5.7.1-3build1 installed"),
    )
    diffs = "".join(change.diff for change in found.changes)
    assert "+URIs: https://repo.radeon.com/rocm/apt/6.4\n+Suites: noble" in diffs
    assert "+Pin: release o=repo.radeon.com\n+Pin-Priority: 600" in diffs
    assert "The distribution's rocminfo 5.7.1-3build1" in said(found)


def test_a_distribution_that_offers_another_version_is_refused():
    offered = '{"arriving": {"libhsa-runtime64-1": "5.7.1-2"}, "problem": ""}'
    assert "offers libhsa-runtime64-1 5.7.1-2" in said(
        plan("rocm: {version: 6.1, source: distro}", host("gfx1100", rocm=""), resolve=offered)
    )


def test_host_state_of_format_1_opens_whole():
    """The file was written by the first release. It must keep opening in every later one."""
    text = (ROOT / "tests/stored/state-format-1.json").read_text()
    stored = json.loads(text)
    assert {key: state.parse(text)[key] for key in stored} == stored
    for generation in Snapshot({"state": text}).state["generations"].values():
        assert Desired.from_data(generation["desired"]).data == generation["desired"]


def test_a_release_that_drops_a_gpu_is_reported_before_it_is_installed():
    assert "kernels" not in said(plan("rocm: {version: 6.3.3, source: amd}", host("gfx906")))
    assert "not known to have kernels for gfx906" in said(
        plan("rocm: {version: 6.4.0, source: amd}", host("gfx906"))
    )


def test_a_per_node_override_follows_the_topology():
    before = host("gfx1200", "gfx1032", rocm="6.4.0")
    after = before | {"kfd 1": before["kfd 2"], "kfd 2": before["kfd 1"]}
    suffixes = [
        name[-2:] for facts in (before, after) for name in plan("fixes: [gfx-override]", facts).desired.env
    ]
    assert suffixes == ["_2", "_1"]


def test_a_service_waits_for_the_gpu():
    (drop_in, _) = plan("services: [ollama]", host("gfx1031")).changes
    assert "+ExecStartPre=-/usr/bin/timeout 30" in drop_in.diff and "simd_count" in drop_in.diff


@pytest.mark.parametrize(("unfinished", "generation"), [([], 1), (["/etc/environment"], 2)])
def test_an_interrupted_rollback_is_finished_not_repeated(unfinished, generation):
    kept = {str(n): {"parent": n - 1, "key": "", "desired": {}, "profile": {}} for n in (1, 2, 3)}
    noted = {
        "current": 2,
        "generations": kept,
        "unfinished": unfinished,
        "history": [{"what": "rollback: x"}],
    }
    facts = host("gfx1031") | {"state": json.dumps(state.empty() | noted)}
    assert planner.plan(Rollback(), Snapshot(facts)).goal.to == generation


def test_format_1_owns_the_files_of_its_generation_and_no_others():
    desired = {"env": {"A": "b"}, "services": ["ollama.service"], "adopt": ["/etc/profile.d/a.sh"]}
    stored = {key: value for key, value in state.empty().items() if key not in state.ADDED_KEYS}
    stored |= {
        "format": 1,
        "current": 1,
        "generations": {"1": {"parent": 0, "key": "", "desired": desired, "profile": {}}},
    }

    migrated = state.parse(json.dumps(stored))

    assert list(migrated["files"]) == [paths.SHELL, f"{paths.UNITS}/ollama.service.d/{paths.UNIT_DROP_IN}"]
    assert (migrated["variables"], migrated["watched"]) == ("A=\n", ["/etc/profile.d/a.sh"])


@pytest.mark.parametrize(
    "part", [{"joined": [1]}, {"joined": ["x"]}, {"wheels": [1]}, {"rocm_link": {"a": 1}}]
)
def test_state_with_a_part_of_the_wrong_shape_is_damaged(part):
    with pytest.raises(HostError, match="is damaged"):
        state.parse(json.dumps(state.empty() | part))
