"""Only what a host's state records as ours is deleted or overwritten, and the plan shows all of it."""

import pytest

from lab.images import MIRROR
from rocmfleet.host import paths
from tests.support import archives
from tests.support.acts import OPTION, boot_into_trial, pretend_grub, put, text_of
from tests.support.fleet import eventually, fingerprint, shadow

SECRET = "hunter2"
DROP_IN = f"{paths.UNITS}/ollama.service.d/{paths.UNIT_DROP_IN}"
AMD = "rocm: {version: 6.2.4, source: amd, mirror: 'file:///srv/amd/rocm'}\n"
PACKAGE_WITH_CONFIGURATION = """
mkdir -p /srv/own /tmp/p/DEBIAN /tmp/p/etc; cd /tmp/p
echo stock > etc/rocm-tool.conf; echo /etc/rocm-tool.conf > DEBIAN/conffiles
printf '#!/bin/sh\\n[ $1 != purge ] || rm -rf /srv/tool-data\\n' > DEBIAN/postrm; chmod +x DEBIAN/postrm
printf 'Package: rocm-tool\\nVersion: 6.1\\nArchitecture: all\\nMaintainer: x\\nDescription: x\\n' > DEBIAN/control
dpkg-deb -b . /srv/own; cd /srv/own; apt-ftparchive packages . > Packages
echo 'deb [trusted=yes] file:/srv/own ./' > /etc/apt/sources.list
"""


@pytest.fixture
def packaged_host(lab, fleet):
    (only,) = lab.add(["gfx1031"], image=MIRROR)
    fleet.enlist([only])
    return only


def test_whatever_has_a_name_like_ours_stays(fleet, host):
    for path in (
        *paths.OWNED,
        DROP_IN,
        "/opt/rocmfleet/lab/NOTES.txt",
        "/opt/rocmfleet/.rocmfleet-notes/mine",
        "/opt/rocmfleet/0123456789abcdef/lib/mine",
        "/boot/.rocmfleet-0123456789ab/mine",
        f"/usr/src/{paths.DKMS_NAME}-mine/dkms.conf",
    ):
        put(host, path, f"# {SECRET}\n")
    host.run("ln -s /opt/rocmfleet/lab /opt/rocm-patched")
    found = fingerprint(host, "/etc /opt /boot /usr/src /usr/share/dkms")
    fleet.profile("users: [student1]")

    said = fleet.apply().text + fleet.run("status", "--save=saved").text + fleet.run("remove", "-y").text

    assert fingerprint(host, "/etc /opt /boot /usr/src /usr/share/dkms") == found
    assert f"{paths.SHELL} has one of rocmfleet's names" in said
    assert SECRET not in said + (fleet.root / "saved/ws001.json").read_text()


@pytest.mark.parametrize(
    "occupy",
    [
        f"echo 'export MINE={SECRET}' > {paths.SHELL}",
        f"mkdir {paths.SHELL}",
        f"ln -s /etc/shadow {paths.SHELL}",
        f"echo '# {SECRET}' > {paths.TRIAL_PANIC}",
        f"mkdir {paths.FALLBACK}; echo mine > {paths.FALLBACK}/vmlinuz",
    ],
    ids=["a file", "a folder", "a link", "a trial's file", "a trial's folder"],
)
def test_a_name_that_is_taken_refuses_the_host_in_the_plan(fleet, host, occupy):
    pretend_grub(host)
    host.run(f"mkdir -p /etc/default/grub.d; {occupy}")
    found = fingerprint(host, "/etc /boot /var/lib")
    fleet.profile("env: {A: b}\nusers: [student1]\n" + OPTION)

    for result in (fleet.json("plan", status=1), fleet.apply(status=1)):
        assert (result.host["state"], result.targets) == ("refused", [])
        assert "Move it away" in result.out and SECRET not in result.out and "root:" not in result.out
    assert fingerprint(host, "/etc /boot /var/lib") == found


def test_a_file_that_appears_between_the_plan_and_the_change_stays(fleet, host):
    fleet.profile("env: {A: b}")
    with fleet.start("apply") as asking:
        asking.stderr.read(len("Change"))
        put(host, paths.SHELL, "mine")
        assert "no record of writing it" in asking.communicate("y\n")[0]
    assert text_of(host, paths.SHELL) == "mine"


def test_an_edit_of_our_own_file_is_kept_aside_and_not_shown(fleet, host):
    fleet.profile("env: {A: b}")
    fleet.apply()
    for command in ("apply", "remove"):
        host.run(f"printf 'export MINE={SECRET}-{command}\\n# and {SECRET}\\n' >> {paths.SHELL}")
        fleet.run("status", "--save=saved", status=3)

        said = fleet.run(command, "-y").text

        assert "-export MINE=(not shown)" in said and paths.ORIGINALS in said
        assert SECRET not in said + (fleet.root / "saved/ws001.json").read_text()
        assert f"{SECRET}-{command}" in text_of(host, paths.ORIGINALS + "/*")


def test_lost_state_takes_back_only_what_is_exactly_ours(fleet, host):
    found = fingerprint(host)
    fleet.profile("env: {A: b}\n" + archives.runtime(fleet))
    fleet.apply()
    host.run(f"rm {paths.STATE}")

    assert {change["action"] for change in fleet.apply().host["changes"]} == {"record", "update"}
    fleet.run("remove", "-y")
    assert {line.split()[0] for line in fingerprint(host) ^ found} == {"/opt/rocmfleet"}


@pytest.mark.parametrize(
    ("edit", "left"),
    [
        (f"sed -i '/^A=1/a THEIRS={SECRET}' /etc/environment", f"THEIRS={SECRET}\n"),
        (f"sed -i '/^A=1/a A={SECRET}' /etc/environment", f"A={SECRET}\n"),
        (f"echo '  A={SECRET}' >> /etc/environment", f"  A={SECRET}\n"),
        ("echo A >> /etc/environment", "A\n"),
        (f"printf '{paths.BEGIN}\\nA={SECRET}\\n{paths.END}\\n' >> /etc/environment", f"A={SECRET}\n"),
        (f"sed -i 's/^{paths.END}/THEIRS={SECRET}/' /etc/environment", f"THEIRS={SECRET}\n"),
        (
            f"sed -i '1i {paths.BEGIN} notes\\nB={SECRET}' /etc/environment",
            f"{paths.BEGIN} notes\nB={SECRET}\n",
        ),
    ],
    ids=["inside", "our name inside", "indented", "unset", "second block", "no end", "like a marker"],
)
def test_a_foreign_line_of_etc_environment_stays_and_loses(fleet, host, edit, left):
    fleet.profile("env: {A: '1'}")
    fleet.apply()
    host.run(edit)

    said = fleet.apply().text
    assert fleet.ssh(host, "echo $A") == "1\n"
    said += fleet.run("status", "--save=saved").text + (fleet.root / "saved/ws001.json").read_text()
    fleet.profile("env: {A: '2'}")
    said += fleet.apply().text + fleet.run("remove", "-y").text

    assert text_of(host, paths.ENVIRONMENT) == left
    assert SECRET not in said


def test_files_put_into_a_runtime_outlive_its_mending_and_its_removal(fleet, host):
    fleet.profile(archives.runtime(fleet))
    fleet.apply()
    prefix = host.run(f"realpath {paths.RUNTIME}").strip()
    put(host, f"{prefix}/lib/NOTES", "mine")
    assert "lib/NOTES" in fleet.json("status").out
    host.run(
        f"echo hand-patched > {prefix}/{archives.LIBRARY}; install -o student1 /dev/null {prefix}/lib/a.so"
    )

    fleet.apply()
    assert archives.loaded_mark(fleet, host) == 1
    assert "hand-patched" in text_of(host, paths.ORIGINALS + "/*")
    assert host.run(f"find {prefix} -user student1") == "", "every process would load it"

    assert prefix in fleet.json("remove", "-y").targets
    assert host.run("find /opt -type f") == f"{prefix}/lib/NOTES\n"
    fleet.apply()
    assert (archives.loaded_mark(fleet, host), text_of(host, f"{prefix}/lib/NOTES")) == (1, "mine")


def test_a_runtime_that_falls_out_of_the_kept_generations_is_in_the_plan(fleet, host):
    fleet.profile(archives.runtime(fleet))
    prefix = fleet.apply().targets[0]
    for stage in range(5):
        fleet.profile(f"onnx: {{mode: auto}}\nservices: [s{stage}]")
        assert prefix not in fleet.apply().targets
    fleet.profile()

    assert prefix in fleet.json("plan").targets
    assert prefix in fleet.apply().targets
    assert host.run("ls /opt") == ""


def test_a_copy_of_an_adopted_file_is_not_ours_to_restore(fleet, host):
    put(host, "/etc/profile.d/rocm.sh", "export HSA_XNACK=1\n")
    fleet.profile("adopt: [/etc/profile.d/rocm.sh]")
    fleet.apply()
    host.run("cp /etc/profile.d/rocm.sh /etc/profile.d/copy.sh")

    assert fleet.json("remove", "-y").targets == ["/etc/profile.d/rocm.sh"]


def test_an_adopted_file_that_was_renamed_gets_its_lines_back(fleet, host):
    put(host, "/etc/profile.d/rocm.sh", "export HSA_XNACK=1\n")
    fleet.profile("adopt: [/etc/profile.d/rocm.sh]")
    fleet.apply()
    host.run("mv /etc/profile.d/rocm.sh /etc/profile.d/10-rocm.sh")

    fleet.assert_converged()
    fleet.run("remove", "-y")
    assert text_of(host, "/etc/profile.d/10-rocm.sh") == "export HSA_XNACK=1\n"


def test_what_a_power_cut_leaves_of_an_upload_is_removed(fleet, host):
    shadow(host, "ldd", "touch /run/paused; sleep 600")
    fleet.profile(archives.runtime(fleet))
    with fleet.start("apply", "-y") as run:
        eventually(host.path("/run/paused").exists)
        host.reset()
        assert "No change was completed" in run.communicate()[0]

    assert fleet.json("remove", "-y").targets[0].startswith("/opt/rocmfleet/.rocmfleet-")
    assert host.run("ls -A /opt") == ""


def test_a_trial_leaves_other_peoples_entries_and_files(fleet, host):
    pretend_grub(host)
    fleet.profile(OPTION)
    fleet.apply()
    entry = "menuentry 'Mine' {\n    insmod gzio\n}\n"
    put(host, "/run/entry", entry)
    host.run(f"sed -i '/^fi$/r /run/entry' {paths.GRUB_CUSTOM}; echo mine > {paths.FALLBACK}/NOTES")

    boot_into_trial(host)

    assert "confirmed by a boot" in fleet.run("history").out
    assert text_of(host, paths.GRUB_CUSTOM) == entry
    assert host.run(f"ls {paths.FALLBACK} {paths.UNITS} | grep -e NOTES -e vmlinuz -e trial") == "NOTES\n"


@pytest.mark.parametrize(
    ("before", "between", "kept"),
    [
        ("dpkg -i /srv/own/*.deb; dpkg -r rocm-tool; echo mine > /srv/tool-data", "true", "/srv/tool-data"),
        ("echo mine > /etc/rocm-tool.conf", "true", "/etc/rocm-tool.conf"),
        ("true", "echo mine > /etc/rocm-tool.conf", "/etc/rocm-tool.conf"),
    ],
    ids=["installed once before", "written by hand before", "edited since"],
)
def test_a_package_is_not_purged_of_what_is_not_ours(fleet, packaged_host, before, between, kept):
    packaged_host.run(PACKAGE_WITH_CONFIGURATION + before)
    fleet.profile("rocm: {version: 6.1, source: distro, packages: [rocm-tool]}")
    fleet.apply()
    packaged_host.run(between)

    fleet.run("remove", "-y")

    assert text_of(packaged_host, kept) == "mine\n"
    assert "rc  rocm-tool" in packaged_host.run("dpkg -l rocm-tool")


def test_a_hand_made_rocm_is_not_written_over_and_a_repointed_link_stays(fleet, packaged_host):
    put(packaged_host, "/opt/rocm-6.2.4/.info/version", "6.2.4-mine\n")
    fleet.profile(AMD)
    assert "no package installed" in fleet.apply(status=1).out

    packaged_host.run("mv /opt/rocm-6.2.4 /opt/mine")
    fleet.apply()
    packaged_host.run("ln -sfn /opt/mine /opt/rocm")
    assert "rocm-core6.2.4" in fleet.run("remove", "-y").out, "what came along is named too"
    assert packaged_host.run("readlink /opt/rocm") == "/opt/mine\n"


def test_files_put_into_a_drivers_source_stay(fleet, packaged_host):
    fleet.profile(archives.driver(fleet))
    source = next(target for target in fleet.apply().targets if target.startswith("/usr/src"))
    put(packaged_host, f"{source}/amdgpu/my.patch", "mine")

    assert source in fleet.json("remove", "-y").targets
    assert packaged_host.run(f"find {source} -type f") == f"{source}/amdgpu/my.patch\n"


@pytest.mark.parametrize(
    "obstacle",
    [
        "chgrp sudo /etc/modprobe.d; chmod g+w /etc/modprobe.d",
        "mount --bind -o ro /boot /boot",
        "touch /etc/rocmfleet",
        "install -o student1 -d /srv/s; mv /etc/environment /srv/s; ln -s /srv/s/environment /etc",
    ],
)
def test_what_can_be_refused_is_refused_before_the_first_write(fleet, host, obstacle):
    host.run(obstacle)
    found = fingerprint(host, "/etc /var/lib /srv")
    fleet.profile("env: {A: b}\nusers: [student1]\nonnx: {mode: auto}\n" + OPTION)

    assert fleet.json("plan", status=1).host["state"] == fleet.apply(status=1).host["state"] == "refused"
    assert fingerprint(host, "/etc /var/lib /srv") == found


def test_a_run_that_fails_midway_says_what_it_changed(fleet, host):
    shadow(host, "update-initramfs", "exit 1")
    fleet.profile("env: {A: b}\n" + OPTION)

    result = fleet.apply(status=1)

    assert (result.host["state"], result.host["generation"]) == ("failed", 1)
    assert result.targets == [paths.SHELL, paths.ENVIRONMENT, paths.MODPROBE]
    assert fleet.json("history").host["history"][-1]["what"].endswith("(planned, and not finished)")
    fleet.profile("env: {A: c}\n" + OPTION)
    assert f"Changed: {paths.SHELL}, {paths.ENVIRONMENT}\n" in fleet.pyinfra("-y", status=1).text


def test_a_way_back_carries_on_past_a_step_that_fails(fleet, host):
    found = fingerprint(host)
    fleet.profile("env: {A: b}\nusers: [student1]")
    fleet.apply()
    shadow(host, "gpasswd", "echo it is locked >&2; exit 1")

    result = fleet.json("remove", "-y", status=1)

    assert "it is locked" in result.out and result.targets == [paths.SHELL, paths.ENVIRONMENT]
    host.run("rm /usr/local/sbin/gpasswd")
    fleet.run("remove", "-y")
    assert fingerprint(host) == found


def test_groups_that_were_renamed_or_deleted_do_not_stop_a_removal(fleet, host):
    fleet.profile("users: [student1]")
    fleet.apply()
    host.run("groupmod -n video-old video; groupdel render")

    fleet.run("remove", "-y")

    assert host.run("id -nG student1") == "student1\n"


@pytest.mark.parametrize(
    ("change", "user", "groups"),
    [
        ("usermod -l alice student1", "alice", "student1"),
        ("userdel student1; useradd -u 2000 -G video student1", "student1", "student1 video"),
        ("userdel student1; useradd -u 1001 -G video bob", "bob", "bob video"),
    ],
    ids=["renamed", "its name taken over", "its id taken over"],
)
def test_only_the_account_that_we_added_leaves_a_group(fleet, host, change, user, groups):
    fleet.profile("users: [student1]")
    fleet.apply()
    host.run(change)

    fleet.run("remove", "-y")

    assert host.run(f"id -nG {user}") == groups + "\n"


def test_packages_such_as_dkms_stay_while_a_patched_module_could_not_be_taken_out(fleet, packaged_host):
    fleet.profile(archives.driver(fleet) + AMD)
    fleet.apply()
    shadow(packaged_host, "dkms", "exit 1")

    assert "packages" not in fleet.json("remove", "-y", status=1).targets
