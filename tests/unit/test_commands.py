"""The commands, where no host answers."""

import json
import re
import subprocess

import jsonschema
import pytest
import yaml
from junitparser import JUnitXml

from rocmfleet.plan.model.results import Change, Check, Finding
from rocmfleet.report import junit, page, terminal
from rocmfleet.report.model import HostReport
from tests.support.fleet import BIN, ROOT, Fleet

HOSTILE = "<script>x</script>\x1b]0;title\x07[red]\r\x00\u202e"


def test_init_makes_a_folder_that_checks_and_overwrites_nothing(tmp_path):
    subprocess.run([BIN / "rocmfleet", "init", tmp_path / "new"], check=True, capture_output=True)
    fleet = Fleet(tmp_path / "new")
    assert "3 profiles and 0 hosts" in fleet.run("check").out
    assert "There are no hosts" in fleet.run("plan", status=2).err
    assert "There are no hosts" in fleet.pyinfra("-y", status=2).err
    fleet.write("inventory/hosts.py", "mine = []")
    fleet.run("init", ".")
    assert (fleet.root / "inventory/hosts.py").read_text() == "mine = []"


def test_check_shows_where_each_value_came_from(folder):
    folder.write("profiles/base.yaml", "gpu: rdna2\nfixes:\n  - no-svm\nenv: {A: base}\ndriver: in-tree")
    folder.write("profiles/lab.yaml", "extends: base\nenv:\n  A: mine")
    rows = [line.split() for line in folder.run("check", "ws001").out.splitlines()]
    assert ["fixes", "no-svm", "profiles/base.yaml:3"] in rows
    assert ["env.A", "mine", "profiles/lab.yaml:3"] in rows


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("plan --limit ws01", "Did you mean `ws001`?"),
        ("apply -y --limit ws001,nope", "matches `nope`"),
        ("rollout --waves 0", "cannot be empty"),
        ("rollout --waves 1,,2", "not a number of hosts"),
        ("rollout --max-failures 120%", "not a number of hosts"),
        ("status --parallel 0", "--parallel"),
        ("apply -m " + "x" * 501, "the history takes 500"),
        ("verify --soak soon", "not a duration"),
        ("verify --html no/such/page.html", "cannot be written"),
        ("verify --compare deploy.py", "cannot be read as a report"),
        ("fixes gfx-overide", "Did you mean `gfx-override`?"),
        ("build rdna1-coarse-grain", "No build host"),
        ("-C profiles plan", "not a fleet folder"),
    ],
)
def test_bad_input_exits_2(folder, arguments, phrase):
    folder.profile()
    assert phrase in folder.run(*arguments.split(), status=2).err


@pytest.mark.parametrize("flags", ["--dry -y", "-y --no-wait", "-y --limit nope", "-y --exclude ws001"])
def test_pyinfra_runs_that_would_mislead_are_refused(folder, flags):
    folder.profile()
    assert "Connecting" not in folder.pyinfra(*flags.split(), status=2).err


def test_mistakes_are_found_before_any_connection(folder):
    folder.profile("fixes: [nope]")
    assert "Connecting" not in folder.pyinfra("-y", status=2).err
    assert json.loads(folder.json("plan", status=2).out)["problems"][0]["where"] == "profiles/lab.yaml:2"
    folder.write("inventory/hosts.py", "\nlab = [ws001]")
    assert "inventory/hosts.py:2: NameError" in folder.run("plan", status=2).err
    folder.write("inventory/hosts.py", "\nlab = [")
    assert "inventory/hosts.py:2:" in folder.run("plan", status=2).err


def test_the_fallback_of_the_demo_plans_from_snapshots():
    done = subprocess.run(
        [BIN / "rocmfleet", "-C", ROOT, "plan", "--from", "lab/snapshots"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "+options amdgpu gpu_recovery=1" in done.stdout and "cannot tell" not in done.stdout


def test_shell_completion(folder):
    folder.env |= {
        "_ROCMFLEET_COMPLETE": "bash_complete",
        "COMP_WORDS": "rocmfleet fixes gfx",
        "COMP_CWORD": "2",
    }
    assert folder.run().out == "plain,gfx-override\n"


def test_the_schema_serves_an_editor_that_reads_numbers_as_numbers(folder):
    schema = json.loads(folder.run("schema").out)
    for path in ROOT.glob("profiles/*.yaml"):
        assert jsonschema.Draft202012Validator(schema).is_valid(yaml.safe_load(path.read_text()))
    assert not jsonschema.Draft202012Validator(schema).is_valid({"gpus": "rdna2"})


def test_text_from_a_host_stays_text(tmp_path):
    checks, findings = (Check(HOSTILE, "failed", HOSTILE, HOSTILE),), (Finding("error", HOSTILE, HOSTILE),)
    reports = [
        HostReport(
            HOSTILE,
            "failed",
            kernel=HOSTILE,
            changes=(Change(HOSTILE, "update", HOSTILE),),
            checks=checks,
            findings=findings,
        )
    ]
    views = (terminal.changes, terminal.overview, terminal.matrix, terminal.remarks)
    shown = re.sub(r"\x1b\[[0-9]+m", "", "\n".join(line for view in views for line in view(reports)))
    (tmp_path / "page").write_text(page.render(reports))
    (tmp_path / "junit").write_text(junit.render(reports))

    for text in (shown, (tmp_path / "page").read_text(), (tmp_path / "junit").read_text()):
        assert not set(text) & set("\x1b\x07\r\x00\u202e")
    assert "<script>x" not in (tmp_path / "page").read_text()
    parsed = JUnitXml.fromfile(str(tmp_path / "junit"))
    assert (parsed.tests, parsed.failures, parsed.errors) == (2, 1, 1)


def in_shell(folder, line):
    """Run a command line in the fleet folder, and hold that it shows no traceback."""
    env = {**folder.env, "PATH": f"{BIN}:{folder.env['PATH']}"}
    done = subprocess.run(line, shell=True, cwd=folder.root, env=env, capture_output=True, check=False)
    text = (done.stdout + done.stderr).decode("latin-1")
    assert "Traceback" not in text and "Exception" not in text and "Unexpected" not in text, text
    return done.returncode, text


@pytest.mark.parametrize(
    ("line", "status", "phrase"),
    [
        ("rocmfleet status --html /dev/full", 1, "/dev/full was not written: No space left"),
        ("rocmfleet status --junit /dev/full", 1, "1 unreachable"),
        ("rocmfleet status --html deploy.py/page.html", 2, "cannot be written"),
        ("rocmfleet check > /dev/full", 1, "Standard output cannot be written"),
        ("rocmfleet schema > /dev/full", 1, "Standard output cannot be written"),
        ("rocmfleet --help > /dev/full", 1, "No space left"),
        ("rocmfleet plan --json --limit nope > /dev/full", 1, "matches `nope`"),
        ("rocmfleet check >&-", 0, ""),
        ("rocmfleet check nope 2>&-", 2, ""),
        ("rocmfleet rollout -y 2> /dev/full", 1, "1 unreachable"),
        ("rocmfleet apply <&-", 1, "1 unreachable"),
        ("PYTHONIOENCODING=latin-1 rocmfleet check lab", 0, "\\u7814"),
    ],
)
def test_streams_and_files_that_will_not_have_it(folder, line, status, phrase):
    folder.profile("description: 研究室")
    found, text = in_shell(folder, line)
    assert (found, phrase in text) == (status, True), text


def test_a_report_that_cannot_be_written_leaves_the_last_one(folder):
    folder.profile()
    folder.write("page.html", "yesterday's")
    assert (
        "File too large"
        in in_shell(folder, "trap '' XFSZ; ulimit -f 1; rocmfleet status --html page.html")[1]
    )
    assert [path.read_text() for path in folder.root.glob("*page*")] == ["yesterday's"]


@pytest.mark.parametrize(
    ("name", "text", "where"),
    [
        ("hosts.ini", "[lab]\nws001 ansible_become_password=my hunter2 word\n", "hosts.ini:2"),
        ("hosts.ini", "[lab]\nws001\n[lab:vars]\nansible_become_password hunter2\n", "hosts.ini:4"),
        ("hosts.ini", "[lab]\nws001 ansible_password='hunter2\n", "hosts.ini"),
        ("hosts.yaml", "all:\n  vars:\n    ansible_password: a: hunter2\n", "hosts.yaml:3"),
    ],
)
def test_a_malformed_inventory_is_named_without_its_password(folder, name, text, where):
    (folder.root / "inventory/hosts.py").unlink()
    folder.write("inventory/" + name, text)
    said = folder.run("check", status=2).text
    assert where in said and "hunter2" not in said
