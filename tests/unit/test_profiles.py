"""Profiles as people write them."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rocmfleet.fleet.workspace.folder import Folder
from rocmfleet.problems import InputError
from rocmfleet.profile import document
from tests.support import planning

CLEAN = """\
gpu: gfx1031
rocm:
  version: "6.10"
module_options:
  amdgpu: {ppfeaturemask: "0xfffd7fff", noretry: "010"}
env:
  A: "off"
  B: "off"
"""


def load(tmp_path, **files):
    (tmp_path / "profiles").mkdir(exist_ok=True)
    for name, text in files.items():
        (tmp_path / "profiles" / (name if "." in name else name + ".yaml")).write_bytes(
            text if isinstance(text, bytes) else text.encode()
        )
    return Folder(tmp_path).assign({"ws001": "lab"})["ws001"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lab", "\ufeff" + CLEAN),
        ("lab", CLEAN.replace("\n", "\r\n")),
        ("lab", CLEAN.rstrip()),
        ("lab.yml", CLEAN),
        ("lab", "---\n" + CLEAN + "---\n"),
        ("lab", "# 研究室 “одна” \u00a0مختبر\n" + CLEAN.replace("rocm:", "rocm: # it\u2019s größer")),
        ("lab", CLEAN.replace('"', "")),
        ("lab", CLEAN.replace("gfx", "GFX")),
        ("lab", CLEAN.replace("gfx1031", "RDNA2")),
        ("lab", CLEAN.replace('A: "off"\n  B: "off"', "<<: [{A: &no off}, {A: 2, B: 2}]\n  B: *no")),
        ("lab", CLEAN + "fixes:\nusers: []\n"),
    ],
)
def test_variants_give_the_same_plan(tmp_path, name, text):
    facts = planning.host("gfx1031", rocm="6.10.1")
    found = planning.plan(yaml.dump(dict(load(tmp_path, **{name: text}).data)), facts)
    assert found.changes == planning.plan(CLEAN, facts).changes
    assert found.desired.env == {"A": "off", "B": "off"}
    assert found.desired.options == {"amdgpu.ppfeaturemask": "0xfffd7fff", "amdgpu.noretry": "010"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gpu: rdna2\nenv:\n\tA: b", "lab.yaml:3: The line is indented with a tab"),
        ("gpu: rdna2\nenv:\n\u00a0 A: b", "lab.yaml:3: There is a typographic space"),
        ("gpu: rdna2\nenv: {A: \u201cb\u201d}", "lab.yaml:2: There is a typographic space or quote"),
        ("gpu: rdna2\nenv: {}\nenv: {}", "lab.yaml:3: `env` is given twice, first on line 2"),
        ("# nothing\n", "lab.yaml:1: The file is empty"),
        ("- gpu", "lab.yaml:1: The file has to be a map"),
        (b"gpu: rdna2\n# caf\xe9", "lab.yaml:2: The file is not UTF-8"),
        ("gpu: rdna2".encode("utf-16"), "not UTF-8"),
        ("gpu: rdna2\nfixs: []", "lab.yaml:2: Unknown key `fixs`. Did you mean `fixes`?"),
        (
            "gpu: rdna2\nfixes:\n- gfx_overide",
            "lab.yaml:3: There is no fix `gfx_overide`. Did you mean `gfx-override`?",
        ),
        ("gpu: rdna2\nextends: lba", "lab.yaml:2: There is no profile `lba`. Did you mean `lab`?"),
        ("gpu: rdna2\nextends: lab", "lab.yaml:2: `extends` goes in a circle: lab -> lab"),
        ("gpu: rnda2", "Did you mean `rdna2`?"),
        ("env: {A: b}", "No `gpu` is given"),
        ("gpu: rdna2\nreboot: manaul", "Did you mean `manual`?"),
        ("gpu: rdna2\nwithout: [no-svm]", "`no-svm` is not inherited"),
        ("gpu: rdna2\nenv: &a {A: *a}", "no anchor `a`"),
        ("gpu: rdna2\npower_cap: 180W", "a whole number of watts"),
        ("gpu: rdna2\nenv: {LD_PRELOAD: /x}", "LD_PRELOAD can break every login"),
        ("gpu: rdna2\nenv: {HSA_OVERRIDE_GFX_VERSION: ''}", "stops ROCm from starting"),
        ("gpu: rdna2\nenv: {HSA_OVERRIDE_GFX_VERSION: gfx1030}", "stops ROCm from starting"),
        ("gpu: rdna2\nenv:\n  HF_TOKEN: abc123", "lab.yaml:3: `HF_TOKEN` looks like a secret"),
        ("gpu: rdna2\nenv: {https_proxy: 'http://bob:pw@proxy'}", "`https_proxy` looks like a secret"),
        ("gpu: rdna2\nrocm: {version: 6.2.4, source: amd, mirror: 'https://a:b@m'}", "auth.conf.d"),
        ("gpu: rdna2\nenv: {PYTHONPATH: '/opt/x:'}", "not absolute"),
        ("gpu: rdna2\nprepend: {HOME: [/x]}", "HOME is not a search path"),
        ("gpu: rdna2\nprepend: {LD_PRELOAD: [/x]}", "LD_PRELOAD is not a search path"),
        ("gpu: rdna2\nprepend: {ROCM_PATH: [/x]}", "ROCM_PATH is not a search path"),
        ('gpu: rdna2\nchecks: {commands: {a: "b\\0"}}', "holds a NUL character"),
        pytest.param(
            "gpu: rdna2\nenv:\n" + "".join(f"  V{n}: x\n" for n in range(401)), "401 variables", id="many"
        ),
        pytest.param(
            "gpu: rdna2\nenv:\n" + "".join(f"  V{n}: {'x' * 990}\n" for n in range(70)),
            "in 68 KiB",
            id="long",
        ),
        ("gpu: rdna2\nenv: {A: 'a#b'}", "ends the line there"),
        ("gpu: rdna2\nenv: {A: $HOME}", "systemd expands it"),
        ("gpu: rdna2\nenv:\n  A B: c", "lab.yaml:3: `env` cannot have `A B`"),
        ('gpu: rdna2\nmodule_options: {amdgpu: {a: "1\\n"}}', "cannot have `1"),
        ("gpu: rdna2\nkernel_args: ['a $(b)']", "one argument to an item"),
        ("gpu: rdna2\ndevices: [0]", "tools disagree about indexes"),
        ("gpu: rdna2\nadopt: [/etc/passwd]", "cannot be adopted"),
        ("gpu: rdna2\nruntime: {archive: x}", "`archive` with `sha256`"),
        ("gpu: rdna2\nruntime: {archive: profiles/lab.yaml, sha256: " + "0" * 64 + "}", "Its sha256 is"),
        ("gpu: rdna2\nruntime: {build: rdna1-coarse}", "Did you mean `rdna1-coarse-grain`?"),
        ("gpu: rdna2\nrocm: {version: 6.2, source: amd}", "such as 6.2.0"),
        ("gpu: rdna2\nrocm: {version: 6.2.4, source: amd, mirror: 'http://mirror'}", "Give `key` too"),
        ("gpu: rdna2\ndriver: amdgpu-dkms", "needs `version`"),
        ("gpu: rdna2\nenv: !!python/object:os.system {}", "is a YAML tag"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError) as caught:
        load(tmp_path, lab=text)
    assert message in str(caught.value)


def test_all_mistakes_come_in_one_pass(tmp_path):
    with pytest.raises(InputError) as caught:
        load(
            tmp_path,
            lab="extends: [a, b]\ngpus: x\nfixes: [nope]\nenv: {A: 1, A: 2}",
            a="extends: lab",
            b="\tx: y",
        )
    assert sorted(problem.where for problem in caught.value.problems) == [
        f"profiles/{one}" for one in ("a.yaml:1", "b.yaml:1", "lab.yaml:2", "lab.yaml:3", "lab.yaml:4")
    ]


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 100_000,
        "# " + "x" * document.MAX_BYTES,
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(3000)),
        "a: &a " + "x" * 100_000 + "\nb: [" + "*a, " * 9000 + "]",
    ],
    ids=["nesting", "size", "aliases", "nested aliases", "aliases of a long text"],
)
def test_input_past_a_limit_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"The file (has over|is larger)|nesting depth"):
        load(tmp_path, lab=text)


def test_a_profile_that_links_to_a_device_is_refused(tmp_path):
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles/lab.yaml").symlink_to("/dev/zero")
    with pytest.raises(InputError, match="not a regular file"):
        load(tmp_path)


def test_settings_that_only_sound_like_secrets_are_accepted(tmp_path):
    env = "{TOKENIZERS_PARALLELISM: false, MAX_TOKENS: 4096, HF_TOKEN_PATH: /etc/t, TLS_KEY: /etc/k.pem, HF_TOKEN: abc}"
    assert len(load(tmp_path, lab=f"gpu: rdna2\nenv: {env}\naccept_risk: [HF_TOKEN]").env) == 5


def test_inheritance(tmp_path):
    found = load(
        tmp_path,
        root="gpu: [rdna2, rdna3]\nfixes: [no-svm, no-sdma]\nenv: {A: root, B: root, C: root}\nkernel_args: [iommu=on, quiet]\ndevices: [gfx1030]",
        left="extends: root\nenv: {A: left}\nusers: [one]",
        right="extends: root\nusers: [two]\nwithout: [no-svm]",
        lab="extends: [left, right]\ngpu: gfx1100\nenv: {B: null}\nkernel_args: [iommu=pt]\ndevices: [gfx1100]",
    )
    assert (found.gpu, found.devices, found.fixes, found.users) == (
        ("gfx1100",),
        ("gfx1100",),
        ("no-sdma",),
        ("one", "two"),
    )
    assert (found.env, found.kernel_args) == ({"A": "left", "C": "root"}, ("quiet", "iommu=pt"))


texts = st.text(max_size=8)
trees = st.recursive(
    texts,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(texts.filter(lambda key: key != "<<"), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(st.dictionaries(st.sampled_from("abc"), trees, min_size=1))
def test_any_tree_of_text_reads_back_as_it_was_written(tree):
    assert document.parse("x", yaml.safe_dump(tree)).data == tree


KEYS = [
    "gpu",
    "extends",
    "rocm",
    "fixes",
    "without",
    "env",
    "prepend",
    "module_options",
    "kernel_args",
    "runtime",
    "driver",
    "checks",
    "tuning",
    "onnx",
    "adopt",
    "devices",
]
WORDS = st.sampled_from(
    [*KEYS, "version", "source", "amd", "6.2", "archive", "build", "mode", "gfx1031", "no-svm", "", None]
)
shapes = st.recursive(
    WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS.filter(bool), inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(KEYS), shapes, max_size=2).map(yaml.safe_dump) | st.text(max_size=40))
def test_anything_is_planned_or_explained(text):
    try:
        found = planning.plan(text, planning.host("gfx1031"))
    except InputError as error:
        assert all(problem.where and problem.message for problem in error.problems)
    else:
        assert found.findings or not found.blocked
