"""The oldest Python of a host, and the oldest and newest of the control machine."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import archives
from tests.support.fleet import ROOT, fingerprint

pytestmark = pytest.mark.slow


def prefix_of(version, tmp_path):
    """From pyenv, or else from conda-forge."""
    for found in Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(f"versions/{version}.*"):
        return found
    assert shutil.which("micromamba"), f"Python {version} has to come from pyenv or micromamba."
    subprocess.run(
        ["micromamba", "create", "-qyp", tmp_path / "python", "-c", "conda-forge", f"python={version}"],
        check=True,
    )
    return tmp_path / "python"


def exercise(fleet, host):
    found = fingerprint(host)
    fleet.profile(
        "fixes: [gfx-override, vm-defaults]\nusers: [student1]\nchecks: {commands: {one: 'true'}}\n"
        + archives.runtime(fleet)
    )
    fleet.pyinfra("-y")
    assert set(fleet.json("rollout", "-y", "--html=page", "--junit=junit").checks.values()) == {"passed"}
    assert fleet.json("verify", "--soak=4s").checks["command one"] == "passed"
    fleet.run("remove", "-y")
    assert fingerprint(host) == found


def test_a_host_with_python_3_8(lab, fleet, tmp_path):
    prefix = prefix_of("3.8", tmp_path)
    (host,) = lab.add(["gfx1031"])
    packed = subprocess.run(
        ["tar", "-cC", prefix, "--exclude=test", "--exclude=site-packages", "bin", "lib"],
        capture_output=True,
        check=True,
    )
    host.run(
        "mkdir /srv/python; tar -xC /srv/python; echo /srv/python/lib > /etc/ld.so.conf.d/python.conf; ldconfig",
        packed.stdout,
    )
    fleet.enlist([host], host_python="/srv/python/bin/python3.8")
    exercise(fleet, host)

    modules = [
        ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
        for path in ROOT.glob("src/rocmfleet/host/**/[a-z]*.py")
    ]
    subprocess.run(
        [prefix / "bin/python3.8", "-BSc", f"import {', '.join(modules)}"], cwd=ROOT / "src", check=True
    )


@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_the_control_machine(fleet, host, tmp_path, version):
    subprocess.run([prefix_of(version, tmp_path) / "bin/python", "-m", "venv", tmp_path / "venv"], check=True)
    shutil.copytree(
        ROOT, tmp_path / "copy", symlinks=True, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build")
    )
    subprocess.run([tmp_path / "venv/bin/pip", "install", "-q", tmp_path / "copy"], check=True)
    fleet.bin = tmp_path / "venv/bin"
    exercise(fleet, host)
