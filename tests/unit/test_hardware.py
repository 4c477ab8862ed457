import pytest

from rocmfleet.hardware import gpus, targets
from rocmfleet.plan.model.snapshot import Snapshot
from tests.support.planning import host, installation, package, pci, plan, said


def node(version, **more):
    return "\n".join(
        f"{key} {value}" for key, value in {"simd_count": 8, "gfx_target_version": version, **more}.items()
    )


@pytest.mark.parametrize(
    ("version", "name", "family"),
    [
        (90402, "gfx942", "cdna3"),
        (90010, "gfx90a", "cdna2"),
        (110501, "gfx1151", "rdna3.5"),
        (110504, "gfx1154", "rdna3.5"),
        (130000, "gfx1300", ""),
    ],
)
def test_names_come_from_kfd_even_when_newer_than_our_table(version, name, family):
    assert [gpu.gfx for gpu in gpus.detect({"1": node(version)}, {})] == [name]
    assert targets.family(name) == family
    assert not plan(f"gpu: {name}", host(kfd_nodes={"1": node(version)})).blocked


def test_nodes_are_in_numeric_order_and_a_shared_address_hides_none():
    nodes = {"10": node(120001, location_id=768), "2": node(90500, location_id=768), "0": "simd_count 0"}
    assert [str(gpu) for gpu in gpus.detect(nodes, {})] == [
        "gfx950 at 0000:03:00.0",
        "gfx1201 at 0000:03:00.0",
    ]


def test_pci_is_the_fallback():
    devices = {
        "0000:03:00.0": pci("0x73df"),
        "0000:03:00.1": pci("0xab28", "0x040300", "snd"),
        "0000:04:00.0": pci("0x7551", driver="vfio-pci"),
    }
    assert [(gpu.gfx, gpu.node, gpu.for_compute) for gpu in gpus.detect({}, devices)] == [
        ("gfx1031", None, True),
        ("gfx1201", None, False),
    ]
    assert gpus.detect({"1": "simd_count 8\ndevice_id 29471"}, {})[0].gfx == "gfx1010"


def test_a_gpu_that_cannot_be_named_is_not_guessed():
    assert "device id 7777" in said(plan("gpu: rdna4", host(pci={"0000:03:00.0": pci("0x7777")})))


@pytest.mark.parametrize(
    ("folders", "status", "version"),
    [
        (
            {"/opt/rocm": ("/opt/rocm-6.2.4", "6.2.4-139"), "/opt/rocm-6.4.0": ("/opt/rocm-6.4.0", "6.4.0")},
            "installed",
            "6.2.4",
        ),
        ({"/opt/rocm": ("/opt/rocm", "6.10.1")}, "installed", "6.10.1"),
        ({"/opt/rocm": ("/opt/rocm",), "/opt/rocm/core": ("/opt/rocm/core-10.1",)}, "installed", "10.1"),
        (
            {"/opt/rocm": ("/opt/rocm",), "/opt/rocm/core-10.0": ("/opt/rocm/core-10.0", "10.0.0")},
            "installed",
            "10.0.0",
        ),
        ({}, "installed", "6.1.2"),
        ({"/opt/rocm-5.7.0": ("/opt/rocm-5.7.0",)}, "config-files", ""),
    ],
)
def test_rocm_in_each_layout(folders, status, version):
    installations = {path: installation(*facts) for path, facts in folders.items()}
    facts = host(
        rocm="", installations=installations, packages=[package("libhsa-runtime64-1", "6.1.2-3", status)]
    )
    assert Snapshot(facts).rocm_version == version


@pytest.mark.parametrize(
    ("asked", "found", "accepted"),
    [("6.2", "6.2.4", True), ("6.10", "6.1.2", False), ("6.2.4", "6.2.1", False), ("6.1", "6.10.0", False)],
)
def test_existing_rocm_is_held_against_the_profile(asked, found, accepted):
    assert (not plan(f"rocm: {{version: {asked}}}", host("gfx1031", rocm=found)).blocked) == accepted
