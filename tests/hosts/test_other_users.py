"""The other users of a host are not trusted, and their trouble is their own."""

import subprocess
import time

import pytest

from rocmfleet.host import paths
from rocmfleet.host.errors import HostError
from rocmfleet.host.system.children import in_child
from tests.support import archives
from tests.support.acts import as_student, make_venv, put, text_of, torch_mark
from tests.support.fleet import fingerprint, shadow

WITNESS = "import os; os.system('(id -un; sudo -n id -un; grep NoNewPrivs /proc/self/status) >> /tmp/who')\n"
# What `setfacl -m u:1001:rwx` stores: a version, then the tag, the rights and the id of each entry.
GRANT_BY_ACL = """python3 -c "import os, struct; os.setxattr('/srv/tools/bin', 'system.posix_acl_access', \\
struct.pack('<I' + 'HHi' * 5, 2, 1, 7, -1, 2, 7, 1001, 4, 5, -1, 16, 7, -1, 32, 5, -1))" """
PYTHONS = "pythons: [/home/student1/venv]\n"


def witnessed(host):
    """Who the planted code ran as, and what sudo made it."""
    return set(text_of(host, "/tmp/who").split())


@pytest.mark.parametrize(
    ("setup", "user"),
    [
        ("true", ""),
        ("chown -Rh admin /opt/venv", ""),
        ("true", "admin"),
        ("useradd -o -u 0 toor", "toor"),
        ("useradd helper; echo 'helper ALL=(ALL) NOPASSWD: /usr/bin/id' > /etc/sudoers.d/helper", "helper"),
        ("groupadd docker; useradd -G docker helper", "helper"),
    ],
    ids=["by default", "owned by admin", "admin named", "uid 0", "in sudoers", "in docker"],
)
def test_code_that_a_student_can_write_runs_as_nobody(fleet, host, setup, user):
    site = make_venv(host, "/opt/venv", "root").removesuffix("/torch")
    host.run(f"chgrp -R student1 /opt/venv; chmod -R g+w /opt/venv; {setup}")
    put(host, f"{site}/mine.pth", WITNESS)
    named = f"user: {user}, " if user else ""
    fleet.profile(
        archives.runtime(fleet)
        + f"pythons: [/opt/venv]\nchecks: {{{named}python: /opt/venv/bin/python, workloads: [tensors]}}"
    )
    fleet.apply()

    result = fleet.json("verify", status=None)

    assert witnessed(host) == {"nobody", "NoNewPrivs:", "1"}
    assert (f"The checks ran as nobody, because {user}" in result.out) == bool(user)
    assert result.checks["PyTorch in /opt/venv"] == "passed"


@pytest.mark.parametrize(
    ("owner", "ran_as"), [("student1", {"student1", "NoNewPrivs:", "1"}), ("admin", set())]
)
def test_a_private_interpreter_runs_as_its_owner_unless_they_can_sudo(fleet, host, owner, ran_as):
    site = make_venv(host, f"/home/{owner}/venv", owner).removesuffix("/torch")
    put(host, f"{site}/mine.pth", WITNESS)
    put(host, f"/home/{owner}/.profile", "echo dotfile >> /tmp/who\n")
    host.run(f"chmod 700 /home/{owner}")
    fleet.profile(f"checks: {{python: /home/{owner}/venv/bin/python, workloads: [tensors]}}")

    result = fleet.json("verify", status=None)

    assert witnessed(host) == ran_as
    assert ("out of their reach" in result.out) == (owner == "admin")


def test_checks_get_the_gpu_and_the_profiles_variables_and_nothing_of_anyones_own(fleet, host):
    host.run("sed -i '1i export ADMIN_TOKEN=s3cr3t' /home/admin/.bashrc; groupadd gpu; chgrp gpu /dev/kfd")
    put(host, "/usr/bin/rocminfo", "#!/bin/sh\nenv >> /tmp/seen\n", "755")
    shadow(host, "ldd", '[ $(id -u) = 0 ] || env >> /tmp/seen; exec /usr/bin/ldd "$@"')
    test = 'env >> /tmp/seen; test -w /dev/kfd -a -w "$HOME" -a "$PWD" = "$HOME" -a -z "$(ls -A)" -a "$A" = b'
    fleet.profile(archives.runtime(fleet) + f"env: {{A: b}}\nchecks: {{commands: {{mine: '{test}'}}}}")
    fleet.apply()

    assert fleet.json("verify", status=None).checks["command mine"] == "passed"
    assert "s3cr3t" not in text_of(host, "/tmp/seen") and "/home/" not in text_of(host, "/tmp/seen")
    assert host.run("ls /tmp") == "seen\n"


def test_a_large_or_noisy_login_is_read_whole(fleet, host):
    put(
        host,
        "/home/student1/.bash_profile",
        "printf 'A=wrong\\0'\nfor n in $(seq 400); do export BIG$n=$(printf %990s x); done\n",
    )
    fleet.profile("env: {A: b}\nchecks: {user: student1}")
    fleet.apply()
    assert fleet.json("verify").checks["login environment"] == "passed"


def test_root_runs_no_tool_or_interpreter_that_a_student_can_write(fleet, host):
    put(host, "/usr/local/sbin/gpasswd", "#!/bin/sh\nid -un > /tmp/who\n", "755")
    put(host, "/srv/conda/bin/python", '#!/bin/sh\nid -un > /tmp/who; exec python3 "$@"\n', "755")
    host.run("chown student1 /usr/local/sbin/gpasswd /srv/conda")
    fleet.profile("users: [student1]")
    fleet.apply()

    fleet.enlist([host], host_python="/srv/conda/bin/python")
    assert "/srv/conda can be written by a user other than root" in fleet.run("plan", status=1).out
    assert witnessed(host) == set()
    host.run("chown root /srv/conda")
    fleet.assert_converged()


@pytest.mark.parametrize(
    "opening",
    [
        "chown student1 /srv/tools",
        "touch /srv/tools/bin/ls; chmod 666 /srv/tools/bin/ls",
        "ln -s /home/student1/ls /srv/tools/bin/ls",
        GRANT_BY_ACL,
    ],
    ids=["a folder above", "a file in it", "a link in it", "an ACL"],
)
def test_a_folder_that_a_student_can_write_stays_out_of_roots_search_paths(fleet, host, opening):
    host.run(f"mkdir -p /srv/tools/bin; {opening}")
    text = "env: {A: b, PYTHONPATH: /srv/tools/bin}\nprepend: {PATH: [/srv/tools/bin, /opt/x]}\n"
    fleet.profile(text)

    assert "/srv/tools/bin was left out of PATH" in fleet.apply(status=1).out
    assert host.run("su - root -c 'echo $A$PYTHONPATH $PATH'").startswith("b /opt/x:/usr")

    fleet.profile(text + "accept_risk: [/srv/tools/bin]")
    fleet.apply()
    assert host.run("su - root -c 'echo $PATH'").startswith("/srv/tools/bin:")


@pytest.mark.parametrize(
    "trap",
    [
        "mkfifo version",
        "ln -s /etc/shadow version",
        "ln -s /dev/zero version",
        "ln -s version version",
        "truncate -s 20G version; mkdir ../lib; ln -s rocblas ../lib/rocblas",
    ],
)
def test_what_a_student_leaves_under_opt_rocm_stops_nothing_and_shows_nothing(fleet, host, trap):
    fleet.profile("env: {A: b}")
    fleet.apply()
    host.run("install -d -o student1 /opt/rocm; sed -i '1s/^root:[^:]*/root:hunter2/' /etc/shadow")
    as_student(host, f"mkdir /opt/rocm/.info; cd /opt/rocm/.info; {trap}")

    fleet.run("status", "--save=saved", seconds=40)
    fleet.run("remove", "-y", seconds=40)

    assert "hunter2" not in (fleet.root / "saved/ws001.json").read_text()


def test_a_login_script_that_links_to_a_students_file_is_not_followed_as_root(fleet, host):
    put(host, "/root/private.sh", "export HSA_OVERRIDE_GFX_VERSION=1.2.3\n")
    host.run("install -d -o student1 /srv/s; ln -s /srv/s/env.sh /etc/profile.d/course.sh")
    as_student(host, "ln -s /root/private.sh /srv/s/env.sh")
    found = fingerprint(host, "/root")
    fleet.profile("adopt: [/etc/profile.d/course.sh]")

    assert "1.2.3" not in fleet.apply().out
    assert fingerprint(host, "/root") == found


@pytest.mark.parametrize(
    ("act", "where", "mark"),
    [
        ("mv venv renamed", "/home/student1/renamed", 0),
        ("mkdir -p old/work; mv venv old/work", "/home/student1/old/work/venv", 0),
        ("mv venv /scratch/venv; ln -s /scratch/venv venv", "/scratch/venv", 1),
        ("cp -rL venv v2; rm -rf venv; mv v2 venv", "/home/student1/venv", 0),
        ("cp -r venv /scratch/copy", "/scratch/copy", 1),
    ],
    ids=["renamed", "moved nearby", "moved away", "copied through its links", "copied"],
)
def test_an_environment_that_its_owner_moves_still_imports_after_a_removal(fleet, host, act, where, mark):
    make_venv(host)
    host.run("install -d -o student1 /scratch")
    found = fingerprint(host)
    fleet.profile(archives.runtime(fleet) + PYTHONS)
    fleet.apply()
    as_student(host, act)

    said = fleet.run("remove", "-y").out

    assert (torch_mark(host, where), fingerprint(host)) == (mark, found)
    assert ("it keeps the patched runtime" in said) == ("ln -s" in act)


@pytest.mark.parametrize(
    ("act", "path"),
    [
        ("rm lib/libhsa-runtime64.so; mkdir lib/libhsa-runtime64.so", "torch/lib/libhsa-runtime64.so"),
        ("cd .rocmfleet-originals; rm libhsa-runtime64.so; mkdir libhsa-runtime64.so", "originals/libhsa"),
        ("rm -r .rocmfleet-originals; ln -s /etc .rocmfleet-originals", "torch/.rocmfleet-originals"),
        ("mkfifo lib/libhsa-runtime64.so.9", "torch/lib/libhsa-runtime64.so.9"),
    ],
    ids=["a folder for the library", "a folder among the originals", "a link to /etc", "a FIFO"],
)
def test_trouble_in_one_environment_refuses_that_step_alone(fleet, host, act, path):
    torch = make_venv(host)
    make_venv(host, "/opt/venv", "root")
    found = fingerprint(host)
    pythons = "pythons: [/home/student1/venv, /opt/venv]\n"
    fleet.profile(archives.runtime(fleet, 1) + pythons)
    fleet.apply()
    as_student(host, f"cd {torch}; {act}")
    fleet.profile(archives.runtime(fleet, 2) + pythons + "env: {A: b}")

    assert path in fleet.apply(status=1).out
    assert (torch_mark(host, "/opt/venv"), fleet.ssh(host, "echo $A")) == (2, "b\n")
    assert fleet.json("rollback", "-y", status=None).host["generation"] == torch_mark(host, "/opt/venv") == 1
    fleet.run("remove", "-y")
    assert fingerprint(host) == found


def test_an_environment_that_cannot_be_written_costs_only_its_own_step(fleet, host):
    make_venv(host)
    host.run("mount --bind -o ro /home/student1 /home/student1")
    fleet.profile(archives.runtime(fleet) + PYTHONS + "module_options: {amdgpu: {noretry: 0}}")

    result = fleet.apply(status=1)

    assert "/home/student1/venv: " in result.out and "Read-only file system" in result.out
    assert paths.MODPROBE in result.targets and "/home/student1/venv" not in result.targets


def test_an_original_is_kept_when_its_owner_puts_another_library_in_its_place(fleet, host):
    torch = make_venv(host)
    fleet.profile(archives.runtime(fleet) + PYTHONS)
    fleet.apply()
    host.run(f"rm {torch}/lib/libhsa-runtime64.so")
    put(host, f"{torch}/lib/libhsa-runtime64.so", archives.library(7))

    fleet.apply()
    fleet.run("remove", "-y")

    (kept,) = host.path(f"{torch}/.rocmfleet-originals").iterdir()
    assert (torch_mark(host), kept.read_bytes()) == (7, archives.library(0))


def test_a_students_files_among_the_originals_stay(fleet, host):
    torch = make_venv(host)
    fleet.profile(archives.runtime(fleet) + PYTHONS)
    fleet.apply()
    as_student(host, f"cd {torch}/.rocmfleet-originals; mkdir folder; touch new notes libmine.so")

    fleet.run("remove", "-y")

    assert host.run(f"ls {torch}/.rocmfleet-originals").split() == ["folder", "libmine.so", "new", "notes"]
    assert torch_mark(host) == 0


def test_a_build_host_whose_rocm_a_student_can_write_is_refused(fleet, host):
    host.run("install -d -o student1 /opt/rocm")
    fleet.write("recipes/mine.yaml", "rocm: 6.2.4\ncomponents: [{name: one, git: /srv/one, ref: v1}]")
    assert (
        "/opt/rocm can be written by another user" in fleet.run("build", "mine", "--on=ws001", status=1).out
    )


def test_a_child_that_hangs_is_given_up():
    with pytest.raises(HostError, match="/home/x did not answer"):
        in_child(lambda: time.sleep(600), "/home/x", 0.1)


def test_no_copy_of_a_private_file_is_ever_readable(fleet, host):
    """Each staged file is held open as soon as its mode lets a student, and read afterwards."""
    put(host, "/etc/environment", "PRIVATE=hunter2\n", "600")
    spy = """
import os, sys, time
print(flush=True)
while not os.path.exists("/tmp/stop"):
    for path in ("/etc/.environment.rocmfleet~", "/etc/.gshadow-.rocmfleet~"):
        try:
            print(open(path).read(), flush=True)
        except OSError:
            pass
"""
    put(host, "/tmp/spy.py", spy)
    with subprocess.Popen(host.command("su student1 -c 'python3 /tmp/spy.py'"), stdout=-1) as watcher:
        watcher.stdout.readline()
        for users in ("[student1]", "[]") * 2:
            fleet.profile(f"env: {{A: '{len(users)}'}}\nusers: {users}")
            fleet.apply()
        host.run("touch /tmp/stop")
        assert watcher.stdout.read().strip() == b""
