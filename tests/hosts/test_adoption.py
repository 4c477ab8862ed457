"""After `discover` and `apply`, everybody has the environment that they had."""

import random

import pytest

from tests.support import login_scripts
from tests.support.acts import QUICK_IMAGE, as_student, put, text_of
from tests.support.fleet import ROOT, fingerprint

LOGINS = ("su - student1 -c 'env -0'", "su - admin -c 'env -0'", "su - admin -s /bin/dash -c 'env -0'")
# These skip PAM or the scripts, so they may gain a variable, which the plan then shows.
OTHER_SHELLS = (
    "env -i bash -lc 'env -0'",
    "env -i USER=student1 dash -lc 'env -0'",
    "su student1 -c 'env -0'",
    "su student1 -c \"bash -ic 'env -0' 2>/dev/null\"",
)
GROUPS = 25


@pytest.fixture
def host(lab, fleet):
    (only,) = lab.add(["gfx1031"])
    fleet.enlist([only], profile=None)
    return only


def environments(host, shells):
    listings = (host.run(shell).split("\0") for shell in shells)
    return [dict(entry.partition("=")[::2] for entry in listing) for listing in listings]


def adopt(fleet, host):
    """Run `discover` and `apply`, and hold that no environment changed. Answer with what they said."""
    logins, others = environments(host, LOGINS), environments(host, OTHER_SHELLS)
    said = fleet.run("discover").out
    fleet.run("check")
    plan = fleet.run("apply", "-y").out

    for before, after in zip(logins, environments(host, LOGINS), strict=True):
        assert after == before
    for before, after in zip(others, environments(host, OTHER_SHELLS), strict=True):
        assert {name: after.get(name) for name in before} == before
        assert all(f"+{name}=" in plan for name in after.keys() - before.keys())
    fleet.assert_converged()
    return said + plan


def try_generated_scripts(fleet, host, seed):
    chance, environment = random.Random(seed), ""
    for group in range(GROUPS):
        prefix, reader = f"HSA_T{group:02}", f"/srv/readers/{group}.sh"
        put(host, reader, login_scripts.reader_script(prefix))
        for name in chance.sample(["a", "m", "zzz"], chance.randint(1, 2)):
            text = login_scripts.script(chance, prefix, reader)
            # A script with `eval` keeps every line before it in place, so it goes first.
            put(host, f"/etc/profile.d/{'0' if 'eval' in text else ''}{name}{group}.sh", text.encode())
        if chance.random() < 0.3:
            environment += (
                f"{chance.choice(['', ' ', 'export '])}{prefix}A={chance.choice(login_scripts.VALUES)}\n"
            )
    put(host, "/etc/environment", environment.encode())
    found = fingerprint(host)

    adopt(fleet, host)

    assert text_of(host, "/etc/profile.d/*").count("rocmfleet-retired") >= 5
    fleet.run("remove", "-y")
    assert fingerprint(host) == found


@pytest.mark.parametrize("seed", range(4))
def test_generated_scripts(fleet, host, seed):
    try_generated_scripts(fleet, host, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4, 44))
def test_many_generated_scripts(fleet, host, seed):
    try_generated_scripts(fleet, host, seed)


def test_a_line_stays_if_a_file_elsewhere_depends_on_it(fleet, host):
    put(host, "/etc/profile.d/a.sh", "export ROCM_PATH=/opt/rocm\nexport HIP_A=1\nexport HSA_XNACK=1\n")
    put(host, "/etc/profile.d/b.sh", ". /srv/site/paths.sh\n")
    put(host, "/srv/site/paths.sh", "export CPATH=$ROCM_PATH/include\n")
    put(host, "/etc/environment.d/gpu.conf", "HIP_A=2\n")
    put(host, "/etc/profile.d/c.sh", "export HIP_C=1\n")
    put(host, "/etc/systemd/system/job.service", "ExecStart=/bin/sh -c '. /etc/profile.d/c.sh; job'\n")
    put(host, "/etc/bash.bashrc", "export HIP_D=1\n")

    said = adopt(fleet, host)

    for reason in (
        "a.sh:1 stays as it is: /srv/site/paths.sh also uses ROCM_PATH",
        "a.sh:2 stays as it is: /etc/environment.d/gpu.conf also uses HIP_A",
        "c.sh:1 stays as it is: /etc/systemd/system/job.service reads /etc/profile.d/c.sh too",
        "bash.bashrc:1 stays as it is: only interactive shells read it",
        "HSA_XNACK reached only the login shells that read",
    ):
        assert reason in said


@pytest.mark.parametrize(
    "later", ["SITE=/srv/site; . $SITE/gpu.sh", 'eval "$(cat /srv/si?e/gpu.sh)"', ". ~/.gpurc"]
)
def test_a_line_stays_if_a_later_script_runs_code_that_cannot_be_read(fleet, host, later):
    for path in ("/srv/site/gpu.sh", "/home/student1/.gpurc", "/home/admin/.gpurc", "/root/.gpurc"):
        put(host, path, "export HIP_A=theirs HIP_B=theirs\n")
    put(host, "/etc/environment", "HIP_A=0\n")
    put(host, "/etc/profile.d/10-rocm.sh", "export HIP_B=0\n")
    put(host, "/etc/profile.d/50-site.sh", f'[ -z "$HOME" ] || {{ {later}; }}\n')
    put(host, "/etc/profile.d/90-last.sh", "export HIP_C=0\n")

    said = adopt(fleet, host)

    assert "50-site.sh may run later" in said and "retire /etc/profile.d/90-last.sh" in said


def test_a_distributions_own_scripts_are_no_obstacle(fleet, host):
    host.run("""
        mkdir -p /run/p/DEBIAN /run/p/etc/profile.d; cd /run/p; echo 'eval "$(true)"' > etc/profile.d/locale.sh
        printf 'Package: fix\\nVersion: 1\\nArchitecture: all\\nMaintainer: x\\nDescription: x\\n' > DEBIAN/control
        dpkg-deb -b . /run/p.deb; dpkg -i /run/p.deb; echo HIP_A=0 > /etc/environment""")
    assert "retire /etc/environment" in adopt(fleet, host)


def test_no_secret_gets_into_a_profile_a_snapshot_the_output_or_a_public_file(fleet, host):
    put(host, "/etc/profile.d/private.sh", "export HSA_XNACK=hunter2\n", "640")
    put(host, "/etc/modprobe.d/net.conf", "# hunter2\noptions net password=hunter2\n", "600")
    put(host, "/etc/profile.d/gpu.sh", "export HSA_ENABLE_SDMA=0\n")
    put(
        host,
        "/etc/profile.d/ml.sh",
        """
        export PYTORCH_INDEX_URL=https://bob:hunter2@pypi.example/simple
        export TORCH_HUB_TOKEN=hunter2
        export SIGNING="-----BEGIN-----
        hunter2=="
        ROCM_PATH=/opt/rocm mount-share hunter2
        """,
    )
    put(host, "/etc/environment", 'BLOB="first\nhunter2="\n')
    put(host, "/lab/cmdline", "rd.iscsi.password=hunter2\n")
    host.reset()
    public = as_student(host, "grep -rls hunter2 /etc || true")

    said = fleet.run("discover").text + fleet.apply().text + fleet.run("status", "--save=saved").text

    assert "ml.sh:1 stays as it is: it may hold a secret" in said
    assert "hunter2" not in said + "".join(path.read_text() for path in fleet.root.glob("[ps]*/*"))
    assert as_student(host, "grep -rls hunter2 /etc || true") == public
    assert fleet.json("plan", "--from=saved").hosts == fleet.json("plan").hosts


def test_discover_writes_a_profile_that_applies_whatever_it_finds(fleet, host):
    for name, text in {
        "modprobe.d/empty.conf": b"options amdgpu lockup_timeout=\n",
        "modprobe.d/comment.conf": b"options amdgpu noretry=0 # from a forum\n",
        "modprobe.d/curly.conf": "options amdgpu runpm=\u201c0\u201d\n".encode(),
        "modprobe.d/crlf (copy).conf": b"options amdgpu gpu_recovery=1\r\n",
        "modprobe.d/twice.conf": b"options amdgpu cwsr_enable=1\noptions amdgpu cwsr_enable=0\n",
        "profile.d/rocm (copy).sh": b"export HSA_ENABLE_SDMA=0\n",
        "profile.d/latin.sh": b"export TORCH_HOME='/srv/caf\xe9'\n",
        "profile.d/curly.sh": 'export MIOPEN_FIND_MODE="\u201cFAST\u201d"\n'.encode(),
        "profile.d/crlf.sh": b"export HSA_XNACK=0\r\n",
        "profile.d/mask.sh": b"export HIP_VISIBLE_DEVICES=-1\nexport CUDA_VISIBLE_DEVICES=0\n",
        "profile.d/words.sh": b"export HIP_A=null\nexport HIP_B=~\nexport HIP_C=010\nexport HIP_D=\n",
    }.items():
        put(host, "/etc/" + name, text)
    host.run("printf 'export HIP_E=1\\n' > /etc/profile.d/caf$(printf '\\351').sh;" + QUICK_IMAGE)
    host.reset()
    live = host.run("grep -r . /sys/module/amdgpu/parameters | tr -d '\\r' | sort")

    adopt(fleet, host)

    host.reset()
    assert host.run("grep -r . /sys/module/amdgpu/parameters | tr -d '\\r' | sort") == live
    assert "retired" in text_of(host, "'/etc/modprobe.d/crlf (copy).conf'")


@pytest.mark.parametrize("named", ["link", "real"])
def test_a_script_with_two_names_is_adopted_once(fleet, host, named):
    put(host, "/etc/profile.d/real.sh", "export HSA_XNACK=1\n")
    host.run("ln -s real.sh /etc/profile.d/link.sh")
    found = fingerprint(host)
    fleet.profile(f"adopt: [/etc/profile.d/{named}.sh]", name="ws001")

    assert fleet.apply().targets == ["/etc/profile.d/real.sh"]
    fleet.assert_converged()
    fleet.run("remove", "-y")
    assert fingerprint(host) == found


def test_hosts_that_share_a_profile_name_keep_their_own_settings(lab, fleet):
    fleet.enlist(hosts := lab.add(["gfx1031"], ["gfx1100"]))
    for number, host in enumerate(hosts):
        put(host, "/etc/profile.d/rocm.sh", f"export HSA_XNACK={number}\n")

    assert "have different settings" in fleet.run("discover").out
    fleet.apply()

    assert [host.run("su - admin -c 'echo $HSA_XNACK'") for host in hosts] == ["0\n", "1\n"]


def test_discover_writes_no_profile_that_check_would_reject(fleet, host):
    fleet.write("fixes/mine.yaml", (ROOT / "src/rocmfleet/fixes/catalogue/no-svm.yaml").read_text())
    fleet.profile("fixes: [mine]", name="ws001")
    fleet.apply()
    for path in ("fixes/mine.yaml", "profiles/ws001.yaml"):
        (fleet.root / path).unlink()

    assert "There is no fix `mine`" in fleet.run("discover", status=1).out
    assert not list(fleet.root.glob("profiles/*"))
