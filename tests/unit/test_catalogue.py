"""Every fix against every family, and the same rules for raw settings."""

import json

import pytest

from rocmfleet.fixes import fix
from rocmfleet.hardware import targets
from rocmfleet.problems import InputError
from rocmfleet.profile import document
from tests.support.planning import fixes, host, installation, package, plan, said, verdict

CARDS = [
    "gfx906",
    "gfx908",
    "gfx90a",
    "gfx942",
    "gfx950",
    "gfx1010",
    "gfx1031",
    "gfx1100",
    "gfx1151",
    "gfx1201",
]
VERDICTS = {"+": "applied", "0": "no effect", "!": "harmful"}
# Columns: GCN5, CDNA1 to CDNA4, RDNA1, RDNA2, RDNA3, RDNA3.5, RDNA4; each with ROCm 6.1.2.
TABLE = """
apu-memory               0 0 0 0 0 0 0 0 + 0
gfx-override             0 0 0 0 0 0 + 0 0 0
hide-igpu                0 0 0 0 0 0 0 0 0 0
iommu-passthrough        + + + + + + + + + +
miopen-fast-find         + + + + + + + + + +
miopen-no-cache          + + + + + + + + + +
miopen-no-direct         + + + + + + + + + +
miopen-no-fft            + + + + + + + + + +
miopen-no-gemm           + + + + + + + + + +
miopen-no-implicit-gemm  + + + + + + + + + +
miopen-no-winograd       + + + + + + + + + +
miopen-tune              + + + + + + + + + +
mtype-local              0 0 0 + + 0 0 0 0 0
no-hipblaslt             + + + + + + + + + +
no-sdma                  + + + + + + + + + +
no-svm                   + + + + + + + + + +
rdna1-as-rdna2           ! ! ! ! ! ! ! ! ! !
rdna1-coarse-grain       ! ! ! ! ! ! ! ! ! !
remove-blacklist         + + + + + + + + + +
rocforge-tuning          0 + + + + + + + + +
vm-defaults              + + + + + + + + + +
"""
ROWS = {name: marks for name, *marks in map(str.split, TABLE.strip().splitlines())}
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def test_the_table_is_whole():
    assert set(ROWS) == set(fixes())
    assert [targets.family(card) for card in CARDS] == list(targets.FAMILIES)


@pytest.mark.parametrize("name", ROWS)
def test_each_fix_on_each_family(name):
    assert fix.checked(document.index(fix.CATALOGUE)[name]) == fixes()[name]
    found = [verdict(plan(f"fixes: [{name}]", host(card))) for card in CARDS]
    assert found == [VERDICTS[mark] for mark in ROWS[name]]
    assert not any(plan(f"fixes: [{name}]\naccept_risk: [{name}]", host(card)).blocked for card in CARDS)


@pytest.mark.parametrize(
    ("text", "cards", "rocm", "env"),
    [
        ("fixes: [gfx-override]", "gfx1032", "6.2.4", {OVERRIDE: "10.3.0"}),
        ("fixes: [gfx-override]", "gfx1012", "6.2.4", {OVERRIDE: "10.1.0"}),
        ("fixes: [gfx-override]", "gfx1103", "6.2.4", {OVERRIDE: "11.0.2"}),
        ("fixes: [gfx-override]", "gfx1101", "6.2.4", {OVERRIDE: "11.0.0"}),
        ("fixes: [gfx-override]", "gfx1101", "6.4.0", {}),
        ("fixes: [gfx-override]", "gfx1102", "6.2.4", {}),
        ("fixes: [gfx-override]", "gfx1030 gfx1036", "6.2.4", {OVERRIDE: "10.3.0"}),
        ("fixes: [gfx-override]", "gfx1200 gfx1032", "6.4.0", {OVERRIDE + "_2": "10.3.0"}),
        ("fixes: [rdna1-as-rdna2]", "gfx1010", "5.2.0", {OVERRIDE: "10.3.0"}),
        ("fixes: [hide-igpu]", "gfx1036 gfx1031", "6.2.4", {"ROCR_VISIBLE_DEVICES": "1"}),
        ("fixes: [hide-igpu]", "gfx1031 gfx1036", "6.2.4", {"ROCR_VISIBLE_DEVICES": "0"}),
        ("devices: [gfx1100]", "gfx1036 gfx1100", "6.2.4", {"ROCR_VISIBLE_DEVICES": "GPU-0000000000abc002"}),
        (
            "devices: ['02:00.0', GPU-0000000000ABC001]",
            "gfx1100 gfx1031",
            "",
            {"ROCR_VISIBLE_DEVICES": "1,GPU-0000000000abc001"},
        ),
        (
            "devices: [gfx1032]\nfixes: [gfx-override]",
            "gfx1200 gfx1032",
            "6.2.4",
            {OVERRIDE: "10.3.0", "ROCR_VISIBLE_DEVICES": "1"},
        ),
        ("fixes: [no-svm]\nenv: {HSA_XNACK: 1}", "gfx90a", "", {"HSA_USE_SVM": "0", "HSA_XNACK": "1"}),
    ],
)
def test_the_environment_that_follows(text, cards, rocm, env):
    found = plan(text, host(*cards.split(), rocm=rocm))
    assert (found.blocked, found.desired.env) == (None, env)


@pytest.mark.parametrize(
    ("text", "cards", "rocm", "expected", "phrase"),
    [
        (f"env: {{{OVERRIDE}: 10.3.0}}", "gfx1100", "6.2.4", "harmful", "not CDNA3"),
        (f"env: {{{OVERRIDE}: 10.3.0}}", "gfx1010", "6.2.4", "harmful", "accept_risk"),
        (f"env: {{{OVERRIDE}: 10.3.0}}", "gfx1010", "5.2.0", "applied", ""),
        (
            f"env: {{{OVERRIDE}: 10.3.0}}\naccept_risk: [{OVERRIDE}]",
            "gfx1010",
            "6.2.4",
            "applied",
            "accepts the risk",
        ),
        (f"env: {{{OVERRIDE}: 10.3.0}}", "gfx1200 gfx1032", "6.4.0", "harmful", "on gfx1200"),
        (f"env: {{{OVERRIDE}: 11.0.0}}", "gfx1102", "6.2.4", "harmful", ""),
        (f"env: {{{OVERRIDE}: 10.3.0}}", "gfx1030", "6.2.4", "no effect", "own target"),
        (f"env: {{{OVERRIDE}_0: 10.3.0}}", "gfx1031", "6.4.0", "no effect", "KFD node"),
        (f"env: {{{OVERRIDE}_1: 10.3.0}}", "gfx1031", "6.2.4", "no effect", "needs ROCm 6.4"),
        ("fixes: [gfx-override]", "gfx1200 gfx1032", "6.2.4", "harmful", "devices:"),
        (
            "fixes: [gfx-override, rdna1-as-rdna2]",
            "gfx1012",
            "5.2.0",
            "harmful",
            "gfx-override and rdna1-as-rdna2 disagree",
        ),
        ("env: {MIOPEN_DEBUG_DISABLE_CACHE: 1}", "gfx1010", "", "no effect", "MIOPEN_DISABLE_CACHE=1"),
        (
            "env: {PYTORCH_MIOPEN_ENABLE_IMMEDIATE_MODE: 1}",
            "gfx1010",
            "",
            "no effect",
            "MIOPEN_FIND_MODE=FAST",
        ),
        ("env: {MIOPEN_DEBUG_CONV_IMPLICIT_GEMM: 1}", "gfx1010", "", "no effect", "forces nothing"),
        ("env: {HSA_OVERIDE_GFX_VERSION: 10.3.0}", "gfx1031", "", "applied", f"Did you mean {OVERRIDE}?"),
        ("env: {HIP_VISIBLE_DEVICES: ''}", "gfx1031", "", "harmful", "0 GPU(s)"),
        ("env: {ROCR_VISIBLE_DEVICES: '0,GPU-your-gpu-uuid'}", "gfx1100", "", "harmful", "devices:"),
        ("module_options: {amdgpu: {mtype-local: 2}}", "gfx1010", "", "no effect", "MI300"),
        ("kernel_args: [amdgpu.mtype_local=1]", "gfx1010", "", "no effect", "MI300"),
        ("kernel_args: [amdgpu.noretry=never]", "gfx1010", "", "harmful", "would stop amdgpu"),
        ("kernel_args: [nomodeset]", "gfx1010", "", "harmful", "display"),
        ("devices: [gfx1100]", "gfx1031", "", "harmful", "the host has gfx1031"),
        (
            "fixes: [no-svm]\nenv: {HSA_XNACK: 1}",
            "gfx90a",
            "",
            "applied",
            "overrides HSA_XNACK=0 from the fix no-svm",
        ),
        ("fixes: [rocforge-tuning]\ntuning: {warp_size: 64}", "gfx1100", "", "harmful", "waves have 32"),
        ("fixes: [rocforge-tuning]\ntuning: {block_size: 2048}", "gfx90a", "", "harmful", "up to 1024"),
        ("fixes: [rocforge-tuning]\ntuning: {lds_size: 131072}", "gfx90a", "", "harmful", "65536 bytes"),
        ("fixes: [rocforge-tuning]\ntuning: {lds_size: 131072}", "gfx950", "", "applied", ""),
        ("fixes: [rocforge-tuning]", "gfx90a gfx1100", "", "harmful", "devices:"),
    ],
)
def test_raw_settings_and_combinations(text, cards, rocm, expected, phrase):
    found = plan(text, host(*cards.split(), rocm=rocm))
    assert verdict(found) == expected
    assert phrase in said(found)


def test_no_override_where_the_libraries_have_the_real_target():
    facts = host(
        "gfx1031", installations={"/opt/rocm": installation("/opt/rocm", "6.4.0", ["gfx1030", "gfx1031"])}
    )
    assert plan("fixes: [gfx-override]", facts).desired.env == {}


def test_tuning_follows_the_gpu_and_the_override():
    env = plan("fixes: [rocforge-tuning, gfx-override]\ntuning: {use_lds: off}", host("gfx1031")).desired.env
    assert (
        env["ROCFORGE_HIPCC_FLAGS"]
        == "-DBLOCK_SIZE=256 -DWARP_SIZE=32 -DUSE_LDS=0 -DTILE_SIZE_K=32 -DTILE_SIZE_N=32 --offload-arch=gfx1030"
    )
    assert env["ROCFORGE_LDS_SIZE"] == "16384"
    env = plan("fixes: [rocforge-tuning]", host("gfx942")).desired.env
    assert [env[f"ROCFORGE_{name}"] for name in ("BLOCK_SIZE", "WARP_SIZE", "TILE_K")] == ["512", "64", "64"]


def test_apu_memory_names_the_module_of_the_driver_in_use():
    assert plan("fixes: [apu-memory]", host("gfx1151")).desired.options == {"ttm.pages_limit": "12189696"}
    with_amds = host("gfx1151", packages=[package("amdgpu-dkms", "1:6.8")])
    assert list(plan("fixes: [apu-memory]", with_amds).desired.options) == ["amdttm.pages_limit"]


@pytest.mark.parametrize(
    ("card", "rocm", "mode", "expected"),
    [
        ("gfx942", "6.2.4", "auto", ["standard", "ORT_ENABLE_ALL", "ROCM", "CPU"]),
        ("gfx1100", "7.2.0", "auto", ["rdna3-compatible", "ORT_ENABLE_BASIC", "MIGraphX", "CPU"]),
        ("gfx1010", "6.2.4", "auto", ["cpu-only", "ORT_ENABLE_ALL", "CPU"]),
        ("gfx942", "6.2.4", "cpu-only", ["cpu-only", "ORT_ENABLE_ALL", "CPU"]),
    ],
)
def test_onnx_settings(card, rocm, mode, expected):
    (change,) = plan(f"onnx: {{mode: {mode}}}", host(card, rocm=rocm)).changes
    written = json.loads(change.step.arguments["content"])
    providers = [name.removesuffix("ExecutionProvider") for name in written["providers"]]
    assert [written["mode"], written["graph_optimization_level"], *providers] == expected


OWN_FIX = """
summary: s
symptom: s
applies: {kernel: ">=6.13", driver: in-tree}
elsewhere: {verdict: harmful, why: Too old., instead: no-svm}
contributes: {env: {HSA_XNACK: 1}}
downside: d
evidence: reported
sources: [here]
verified_by: v
"""


def test_a_fleets_own_fix(tmp_path):
    (tmp_path / "fixes").mkdir()
    (tmp_path / "fixes/xnack.yaml").write_text(OWN_FIX)
    known = fix.catalogue(tmp_path)

    assert "Too old. Use the fix `no-svm`" in said(plan("fixes: [xnack]", host("gfx90a"), known))
    assert verdict(plan("env: {HSA_XNACK: 1}", host("gfx90a"), known)) == "harmful"
    both = plan("fixes: [xnack, no-svm]\naccept_risk: [xnack]", host("gfx90a"), known)
    assert "xnack (HSA_XNACK=1) and no-svm (HSA_XNACK=0) disagree" in said(both)

    (tmp_path / "fixes/xnack.yaml").write_text(OWN_FIX.replace("downside", "downsides"))
    with pytest.raises(
        InputError, match=r"fixes/xnack\.yaml:7: Unknown key `downsides`\. Did you mean `downside`"
    ):
        fix.catalogue(tmp_path)
