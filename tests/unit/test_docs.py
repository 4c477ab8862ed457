"""The docs' examples are valid, and their generated parts are current."""

import re

import pytest
import yaml

from rocmfleet.cli import main
from rocmfleet.fleet.workspace.folder import Folder
from tests.support import archives, docs, planning
from tests.support.fleet import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    (kind, text)
    for page in PAGES
    for kind, text in re.findall(r"(?s)```yaml ?(\w*)\n(.*?)```", page.read_text())
]
CARD_OF = {"rdna1": "gfx1010", "rdna2": "gfx1031", "cdna2": "gfx90a"}


@pytest.mark.parametrize(("kind", "text"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example(folder, kind, text):
    if kind == "recipe":
        folder.write("recipes/example.yaml", text)
        assert Folder(folder.root).recipe("example", "").rocm
        return
    for name in re.findall(r"archive: (\S+)", text):
        text = re.sub(
            r"sha256: \w+", "sha256: " + archives.pack(folder.root / name, {archives.LIBRARY: b""}), text
        )
    folder.write("patches/amdgpu.patch", "")
    folder.write("profiles/lab.yaml", text)
    example = Folder(folder.root).assigned("ws001", "lab")

    card = CARD_OF.get(example.gpu[0], example.gpu[0])
    facts = planning.host(
        card,
        rocm=example.rocm.version + ".0" * (example.rocm.version.count(".") == 1) if example.rocm else "",
    )
    absolute = (
        yaml.safe_dump(dict(example.data))
        .replace("archive: ", f"archive: {folder.root}/")
        .replace("- patches/", f"- {folder.root}/patches/")
    )
    found = planning.plan(absolute, facts)
    assert not found.blocked and found.changes


def test_generated_parts_are_current():
    for path, text in docs.pages().items():
        assert path.read_text() == text, "Run `make docs`."


def test_every_command_and_operation_is_documented():
    assert all(f"`{name}" in (ROOT / "docs/commands.md").read_text() for name in main.commands)
    # Read, not imported: pyinfra would patch this process for gevent.
    names = re.findall(r'(?m)^    "(\w+)",', (ROOT / "operations/__init__.py").read_text())
    assert names and all(f"| `{name}` |" in (ROOT / "docs/pyinfra.md").read_text() for name in names)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
