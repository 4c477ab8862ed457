from functools import partial

import pytest

from rocmfleet.host import paths
from rocmfleet.host.mechanisms import modprobe
from rocmfleet.plan import planner
from rocmfleet.plan.draft import Draft
from rocmfleet.plan.model.goals import Rollback
from rocmfleet.plan.model.snapshot import Snapshot
from rocmfleet.plan.policy import readiness
from tests.support.acts import OPTION
from tests.support.planning import (
    ANSWERS,
    IMAGE,
    KERNEL,
    fixes,
    foreign,
    host,
    kernel,
    package,
    plan,
    said,
    settled,
    stored,
)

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
    assert not any(modprobe.expectation(kind, value) for value in good.split())
    assert all(modprobe.expectation(kind, value) for value in bad.split())


def test_live_values_compare_as_numbers():
    assert (
        plan("module_options: {amdgpu: {ppfeaturemask: 4294426623}}", host("gfx1031")).checks[0].result
        == "passed"
    )
    assert modprobe.is_same_value("off", "N") and not modprobe.is_same_value("010", "10")


def test_a_name_is_checked_against_the_next_kernel_not_the_running_one():
    def module_info(kernel, module):
        return {"exists": True, "types": {"noretry": "int"}} if kernel == "6.13.0" else ANSWERS["module_info"]

    planned = plan("fixes: [mtype-local]", host("gfx942", kernels=kernel("6.13.0")), module_info=module_info)

    assert "6.13.0, which boots next, has no parameter `mtype_local`" in said(planned)


def test_foreign_files_are_read_in_kmods_order():
    files = {
        "/etc/modprobe.d/a.conf": "# blacklist amdgpu\noptions radeon noretry=1\nsoftdep amdgpu pre: vfio",
        "/usr/lib/modprobe.d/a.conf": "blacklist amdgpu",
    }
    assert [
        finding.level for finding in plan(OPTION, host("gfx1031", modprobe_files=foreign(files))).findings
    ] == ["note"]
    files = {"/lib/modprobe.d/zzz.conf": "\noptions amdgpu \\\n noretry=1"}
    late = plan(OPTION, host("gfx1031", modprobe_files=foreign(files)))
    assert (late.checks[0].result, "zzz.conf:2" in said(late)) == ("failed", True)


def test_a_stray_override_is_reported():
    facts = host(
        "gfx1100", login_scripts=foreign({"/etc/profile.d/x.sh": "\nexport HSA_OVERRIDE_GFX_VERSION="})
    )
    assert "/etc/profile.d/x.sh:2 sets HSA_OVERRIDE_GFX_VERSION=" in said(plan("gpu: rdna3", facts))


def test_a_parameter_that_the_loaded_module_does_not_show_is_never_a_pass():
    profile = "module_options: {amdgpu: {vm_fragment_size: 9}}"
    content = plan(profile, host("gfx1031")).changes[0].step.arguments["content"]
    named = {paths.MODPROBE: {"text": content, "is_regular": True, "has_our_mode": True}}
    facts = host("gfx1031", named_files=named, state=stored(files={paths.MODPROBE: content}))

    later = plan(profile, facts, read_image=IMAGE | {"files": {paths.MODPROBE: content}})

    assert [check.result for check in later.checks] == ["not-checked"]


def test_a_trial_is_armed_first_and_leaves_room_for_a_kernel():
    with_grub = host("gfx1031", boot_menu=MENU % 0, has_systemd=True)
    assert [change.action for change in plan(OPTION, with_grub).changes] == [
        "arm",
        "create",
        "rebuild",
        "run",
    ]
    assert not plan(OPTION, host("gfx1031"), free_bytes=100 << 20).blocked
    assert "/boot has 100 MiB free" in said(plan(OPTION, with_grub, free_bytes=100 << 20))
    on_lvm = plan(OPTION, with_grub, support={"obstacle": "GRUB cannot write", "links": True})
    assert "No trial boot is possible here, as GRUB cannot write" in said(on_lvm)


def test_images_that_the_host_has_frozen_are_not_rebuilt():
    assert plan(OPTION, host("gfx1031", images_are_frozen=True)).blocked == "refused"


DKMS = kernel(KERNEL, "updates/dkms/amdgpu.ko")
UNENROLLED = {"unenrolled_certificate": "/var/lib/dkms/mok.pub"}


@pytest.mark.parametrize(
    ("facts", "answers", "phrase"),
    [
        ({}, {}, ""),
        ({"kernels": DKMS}, {}, ""),
        ({"kernels": DKMS | kernel("6.13.0")}, {}, "6.13.0, which boots next, has no DKMS build"),
        ({"packages": [package("amdgpu-dkms", "1:6")]}, {}, "has no DKMS build"),
        (
            {"packages": [package("linux-image-6.13", "1", "half-configured")]},
            {},
            "linux-image-6.13 (half-configured)",
        ),
        ({"kernels": DKMS}, UNENROLLED, "not enrolled"),
        ({}, UNENROLLED, ""),
        ({"cmdline": "ro modprobe.blacklist=nouveau,amdgpu"}, {}, "modprobe.blacklist"),
        (
            {"modprobe_files": foreign({"/run/modprobe.d/x.conf": "install amdgpu /bin/false"})},
            {},
            "/run/modprobe.d/x.conf:1",
        ),
        ({}, {"read_image": IMAGE | {"whole": False}}, "missing or damaged"),
    ],
)
def test_what_forbids_a_reboot(facts, answers, phrase):
    planned = plan("kernel_args: [iommu=pt]", host("gfx1031", **facts))
    judged = settled(partial(readiness.assess, planned), planned.snapshot.facts, **answers)
    assert bool(judged.blocked) == bool(phrase)
    assert phrase in said(judged)


def test_amds_repository_is_pinned_and_a_distribution_package_is_named():
    found = plan(
        "rocm: {version: 6.4.0, source: amd}",
        host("gfx1100", rocm="", packages=[package("rocminfo", "5.7.1-3build1")]),
    )
    diffs = "".join(change.diff for change in found.changes)
    assert "+URIs: https://repo.radeon.com/rocm/apt/6.4\n+Suites: noble" in diffs
    assert "+Pin: release o=repo.radeon.com\n+Pin-Priority: 600" in diffs
    assert "The distribution's rocminfo 5.7.1-3build1" in said(found)


def test_a_distribution_that_offers_another_version_is_refused():
    offered = {"arriving": {"libhsa-runtime64-1": "5.7.1-2"}, "problem": ""}
    assert "offers libhsa-runtime64-1 5.7.1-2" in said(
        plan("rocm: {version: 6.1, source: distro}", host("gfx1100", rocm=""), preview=offered)
    )


def test_a_release_that_drops_a_gpu_is_reported_before_it_is_installed():
    assert "kernels" not in said(plan("rocm: {version: 6.3.3, source: amd}", host("gfx906")))
    assert "not known to have kernels for gfx906" in said(
        plan("rocm: {version: 6.4.0, source: amd}", host("gfx906"))
    )


def test_a_per_node_override_follows_the_topology():
    before = host("gfx1200", "gfx1032", rocm="6.4.0")
    after = before | {"kfd_nodes": {"1": before["kfd_nodes"]["2"], "2": before["kfd_nodes"]["1"]}}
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
    history = [{"what": "any wording", "command": "rollback"}]
    facts = host("gfx1031", state=stored(current=2, generations=kept, unfinished=unfinished, history=history))
    assert planner.plan(Rollback(), Snapshot(facts)).goal.to == generation


def test_a_way_back_only_warns_of_a_search_folder_that_it_leaves_out():
    kept = {"1": {"parent": 0, "key": "", "desired": {"prepend": {"PATH": ["/tmp"]}}, "profile": {}}}
    facts = host("gfx1031", state=stored(generations=kept))
    planned = settled(partial(planner.plan, Rollback(1, catalogue=fixes())), facts, search_folder="/tmp")
    assert [finding.level for finding in planned.findings] == ["warning"]


def test_a_mechanism_cannot_own_a_file_that_the_probe_does_not_read():
    with pytest.raises(ValueError, match="OWNED"):
        Draft(Snapshot(host())).own("/etc/sysctl.d/zz-rocmfleet.conf", "x")


def test_a_way_back_leaves_out_only_the_option_that_would_stop_the_module():
    options = {"amdgpu": {"noretry": "never", "since_removed": "1"}}
    kept = {"1": {"parent": 0, "key": "", "desired": {"module_options": options}, "profile": {}}}
    planned = settled(partial(planner.plan, Rollback(1)), host("gfx1031", state=stored(generations=kept)))
    assert (planned.blocked, planned.desired.options) == (None, {"amdgpu.since_removed": "1"})


@pytest.mark.parametrize(("name", "version"), [("pop", "24.04"), ("linuxmint", "22.1")])
def test_a_derivative_gets_the_core_sdk_of_its_base(name, version):
    facts = host("gfx1100", rocm="", os={"ID": name, "VERSION_ID": version, "UBUNTU_CODENAME": "noble"})
    changes = plan("rocm: {version: 10.1, source: amd}", facts).changes
    assert any("/core/packages/ubuntu2404" in change.diff for change in changes)
