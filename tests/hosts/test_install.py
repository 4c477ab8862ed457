"""The package as a user gets it, away from the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.support.fleet import ROOT


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **options
    ).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_and_the_literal_pyinfra_command_provision_a_host(fleet, host, tmp_path, source):
    copy, venv = tmp_path / "copy", tmp_path / "venv"
    shutil.copytree(
        ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__")
    )
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, copy)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for arguments in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=lab", "-c", "user.email=lab@localhost", "commit", "-m", "copy"],
        ):
            run("git", *arguments, cwd=copy)
        requirement = f"git+file://{copy}"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile", requirement)
    shutil.rmtree(copy)
    shutil.rmtree(fleet.root)
    run(venv / "bin/rocmfleet", "init", fleet.root)
    fleet.bin = venv / "bin"
    fleet.enlist([host], "example-rdna2")

    assert "+export HSA_OVERRIDE_GFX_VERSION=10.3.0" in fleet.pyinfra("--dry", "--diff").text
    fleet.pyinfra(given="\n")

    assert fleet.ssh(host, "echo $HSA_OVERRIDE_GFX_VERSION") == "10.3.0\n"
    fleet.run("verify", "--html=page.html")
    assert "rdna1-coarse-grain" in fleet.run("fixes").out
    fleet.run("check")
