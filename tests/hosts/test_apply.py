"""The main job, on real lab hosts."""

import pytest

from rocmfleet.host import paths
from tests.support import archives
from tests.support.fleet import fingerprint, shadow

PROFILE = """
fixes: [gfx-override]
module_options: {amdgpu: {noretry: 0}}
users: [student1]
services: [ollama]
onnx: {mode: auto}
"""
NORETRY = "cat /sys/module/amdgpu/parameters/noretry"
IMAGE = "stat -c '%i %Y' /boot/initrd.img-*"
SECOND_KERNEL = """
old=$(ls /lib/modules) new=6.99.0-lab
mkdir /lib/modules/$new && cd /lib/modules/$old
cp --parents modules.builtin* modules.order $(find kernel -name amdgpu.ko.xz) ../$new && depmod $new
cp /boot/vmlinuz-$old /boot/vmlinuz-$new && cp /boot/config-$old /boot/config-$new
update-initramfs -c -k $new 2>/dev/null
"""
USE_DRACUT = """
printf 'hostonly=no\\ndo_strip=no\\ncompress="zstd -1"\\ndracutmodules="base"\\n' > /etc/dracut.conf.d/lab.conf
kernel=$(ls /lib/modules)
dracut --quiet --no-kernel /boot/initramfs-$kernel.img $kernel && rm /boot/initrd.img-$kernel
"""


def commands(host):
    return host.run("cat /run/lab/sshd.log").count("Starting session")


def test_from_dry_run_to_removal(fleet, host):
    host.run("printf 'TOKEN=hunter2\\n# caf\\351\\nLAST=\"no newline\"' > /etc/environment")
    fleet.profile(PROFILE + archives.runtime(fleet))
    found, disk = fingerprint(host), fingerprint(host, "/etc /opt /boot /var /root /tmp")

    dry = fleet.pyinfra("--dry", "--diff").text
    plan = fleet.run("plan").text
    for shown in (dry, plan):
        for line in (
            "+options amdgpu noretry=0",
            "+HSA_OVERRIDE_GFX_VERSION=10.3.0",
            "rebuild /boot/initrd",
            "reboot",
        ):
            assert line in shown
        assert "hunter2" not in shown
    assert fingerprint(host, "/etc /opt /boot /var /root /tmp") == disk

    fleet.pyinfra("-y")
    assert (
        host.path(paths.ENVIRONMENT).read_bytes().startswith(b'TOKEN=hunter2\n# caf\xe9\nLAST="no newline"\n')
    )
    assert fleet.ssh(host, "echo $HSA_OVERRIDE_GFX_VERSION $LAST") == "10.3.0 no newline\n"
    assert archives.loaded_mark(fleet, host) == 1
    assert host.run(NORETRY) == "-1\n"
    assert fleet.json("verify", status=3).checks["amdgpu.noretry"] == "awaiting-reboot"

    applied = fingerprint(host, "/etc /opt /boot /var")
    assert fleet.apply().targets == []
    assert "No changes" in fleet.pyinfra("-y").text
    assert fingerprint(host, "/etc /opt /boot /var") == applied

    host.reset()
    assert set(fleet.json("verify").checks.values()) == {"passed"}

    assert fleet.json("remove", "-y").host["state"] == "reboot-pending"
    assert fingerprint(host) == found
    assert fleet.json("remove", "-y").targets == []
    host.reset()
    assert host.run(NORETRY) == "-1\n"


def test_a_converged_host_costs_one_ssh_command(fleet, host):
    host.run("echo LogLevel VERBOSE > /etc/ssh/sshd_config.d/count.conf")
    fleet.profile(PROFILE + archives.runtime(fleet))
    fleet.apply()
    host.reset()
    for run in (
        *(
            lambda command=command: fleet.run(*command)
            for command in (["plan"], ["status"], ["apply"], ["apply", "-y"])
        ),
        *(
            lambda flags=flags: fleet.pyinfra(*flags, given="\n")
            for flags in ([], ["-y"], ["--dry", "--diff"])
        ),
    ):
        before = commands(host)
        run()
        assert commands(host) == before + 1


def test_drift_is_shown_and_mended_with_no_needless_rebuild(fleet, host):
    fleet.profile(PROFILE + archives.runtime(fleet))
    fleet.apply()
    applied, image = fingerprint(host), host.run(IMAGE)
    host.run(f"""
        echo 'options amdgpu noretry=1' > {paths.MODPROBE}
        chmod 666 {paths.SHELL}
        sed -i s/10.3.0/9.0.0/ /etc/environment
        rm {paths.ONNX}
        printf x | dd of={paths.RUNTIME}/{archives.LIBRARY} bs=1 seek=9 conv=notrunc 2>/dev/null""")

    plan = fleet.run("plan").out
    for line in (
        "-options amdgpu noretry=1",
        "mode 644",
        "-HSA_OVERRIDE_GFX_VERSION=9.0.0",
        "altered lib/libhsa",
    ):
        assert line in plan
    assert fleet.json("status", status=3).host["state"] == "changes-pending"
    checks = fleet.json("verify", status=1).checks
    assert checks["runtime checksum"] == checks["ssh environment"] == "failed"

    assert fleet.apply().host["generation"] == 1
    assert fingerprint(host) == applied
    assert host.run(IMAGE) == image


def test_a_value_goes_live_only_after_rebuild_and_reboot(fleet, host):
    fleet.profile("module_options: {amdgpu: {noretry: 0}}")
    host.run("cp /boot/initrd.img-* /root/")
    fleet.apply()
    host.run("cp /root/initrd.img-* /boot/")
    host.reset()
    assert host.run(NORETRY) == "-1\n"

    assert [change["action"] for change in fleet.apply().host["changes"]] == ["rebuild"]
    host.reset()
    assert host.run(NORETRY) == "0\n"

    host.run("update-initramfs -u")
    image = host.run(IMAGE)
    assert fleet.apply().targets == []
    assert host.run(IMAGE) == image

    fleet.profile()
    dropped = fleet.apply()
    assert [change["action"] for change in dropped.host["changes"]] == ["delete", "rebuild"]
    assert fleet.json("status", status=3).host["state"] == "reboot-pending"
    host.reset()
    assert fleet.json("status").host["state"] == "ok"
    assert host.run(NORETRY) == "-1\n"


@pytest.mark.parametrize("setup", [SECOND_KERNEL, USE_DRACUT], ids=["two kernels", "generic dracut"])
def test_every_image_holds_the_options(fleet, host, setup):
    host.run(setup)
    listing, found = host.run("ls -A /boot"), fingerprint(host)
    held = (
        "for image in /boot/init*; do lsinitramfs $image | grep -c modprobe.d/zz-rocmfleet.conf || true; done"
    )
    fleet.profile("module_options: {amdgpu: {noretry: 0}}")

    assert fleet.json("rollout", "-y").checks["amdgpu.noretry"] == "passed"
    assert host.run(held).split() == ["1"] * listing.count("init")
    assert host.run("ls -A /boot") == listing
    fleet.run("remove", "-y")
    assert set(host.run(held).split()) == {"0"}
    assert fingerprint(host) == found


@pytest.mark.parametrize(
    ("gpu", "text", "said"),
    [
        ("gfx1100", "env: {A: b}", "the host has gfx1031 at 0000:01:00.0"),
        ("rdna2", "rocm: {version: 6.2}", "the host has none"),
        ("rdna2", "module_options: {amdgpu: {noretry: off}}", "would stop amdgpu from loading"),
        ("rdna2", "module_options: {amdgpu: {noretyr: 0}}", "Did you mean `noretry`?"),
        ("rdna2", "module_options: {amdgpuu: {noretry: 0}}", "has no module `amdgpuu`"),
        ("rdna2", "env: {HSA_OVERRIDE_GFX_VERSION: 11.0.0}", "gfx-override"),
    ],
)
def test_a_refused_host_is_untouched(fleet, host, gpu, text, said):
    fleet.profile(text, gpu=gpu)
    found = fingerprint(host, "/etc /boot /var")

    result = fleet.apply(status=1)

    assert result.host["state"] == "refused"
    assert said in result.out
    assert said in fleet.pyinfra("--dry", status=1).text
    assert fingerprint(host, "/etc /boot /var") == found


def test_an_image_that_lacks_our_file_is_not_installed(fleet, host):
    hook = "/etc/initramfs-tools/hooks/lose"
    host.run(
        f"""printf '#!/bin/sh\\n[ "$1" = prereqs ] || rm -f $DESTDIR/etc/modprobe.d/zz*\\n' > {hook}; chmod +x {hook}"""
    )
    fleet.profile("module_options: {amdgpu: {noretry: 0}}")
    image = host.run(IMAGE)

    assert "does not hold the present" in fleet.apply(status=1).out
    assert host.run(IMAGE) == image

    host.run(f"rm {hook}")
    assert [change["action"] for change in fleet.apply().host["changes"]] == ["rebuild"]


def test_generations(fleet, host):
    assert "nothing to roll back" in fleet.run("rollback", "-y", status=1).out
    for value in "abc":
        fleet.profile(f"env: {{STAGE: {value}}}")
        fleet.apply()
    (fleet.root / "profiles/lab.yaml").write_text("gpu: [broken")
    host.run("rm -r /sys/devices/virtual/kfd")

    assert fleet.json("rollback", "-y").host["generation"] == 2
    assert fleet.ssh(host, "echo $STAGE") == "b\n"

    host.reset()
    fleet.profile("env: {STAGE: c}")
    assert fleet.apply(status=1).host["state"] == "rolled-back"
    assert fleet.apply("--retry").host["generation"] == 4
    fleet.run("rollback", "-y", "--to=1")
    assert fleet.ssh(host, "echo $STAGE") == "a\n"
    assert "keeps 0, 1, 2, 3, 4" in fleet.run("rollback", "-y", "--to=9", status=1).out
    history = fleet.json("history").host["history"]
    assert [entry["what"].split()[0].rstrip(":") for entry in history] == ["apply"] * 3 + [
        "rollback",
        "apply",
        "rollback",
    ]
    assert all("@" in entry["who"] for entry in history)
    assert "undone already" in fleet.run("rollback", "-y").err
    assert fleet.ssh(host, "echo $STAGE") == "a\n"


def test_it_asks_first_and_shows_a_shared_diff_once(lab, fleet):
    fleet.enlist(lab.add(["gfx1031"], ["gfx1031"]))
    fleet.profile("env: {A: b}")

    for answer in ("n\n", ""):
        assert fleet.run("apply", given=answer, status=1).out.count("+export A=b") == 1
    assert set(fleet.json("plan").states.values()) == {"changes-pending"}
    assert fleet.json("apply", "--limit=ws002", given="y\n").states == {"ws002": "ok"}
    assert fleet.json("plan").states == {"ws001": "changes-pending", "ws002": "ok"}


def test_one_hosts_trouble_is_its_own(lab, fleet):
    off, _, failing, _ = hosts = lab.add(["gfx1031"], ["gfx1100"], ["gfx1031"], ["gfx1031"])
    fleet.enlist(hosts)
    off.power_off()
    shadow(failing, "update-initramfs", "echo it broke >&2; exit 1")
    fleet.profile("module_options: {amdgpu: {noretry: 0}}")

    assert "it broke" in fleet.pyinfra(given="\n", status=1).text
    assert fleet.json("plan", "-l", "ws004").host["state"] == "reboot-pending"
    assert list(fleet.apply(status=1).states.values()) == [
        "unreachable",
        "refused",
        "failed",
        "reboot-pending",
    ]


def test_a_plan_from_saved_snapshots(fleet, host):
    host.run(
        "echo TOKEN=hunter2 > /etc/environment; echo 'export HSA_XNACK=0 API_KEY=hunter2' > /etc/profile.d/x.sh"
    )
    fleet.profile()
    fleet.run("status", "--save", "saved")
    fleet.profile("module_options: {amdgpu: {noretry: 0}}\nfixes: [gfx-override]")
    live = fleet.json("plan").hosts
    host.power_off()

    assert fleet.json("plan", "--from", "saved").hosts == live
    assert "hunter2" not in (fleet.root / "saved/ws001.json").read_text()
    fleet.profile("module_options: {amdgpu: {noretry: x}}")
    assert "would stop amdgpu" in fleet.run("plan", "--from", "saved", status=1).out


def test_operations_in_a_deploy_of_ones_own(fleet, host):
    found = fingerprint(host)
    fleet.write(
        "mine.py",
        """
        from pyinfra.operations import server
        from rocmfleet import operations

        operations.environment(env={"STAGE": 1})
        server.shell(commands=["useradd visitor"], _sudo=True)
        operations.gpu_users(users=["visitor"])
        operations.module_options(options={"amdgpu": {"noretry": 0}})
        operations.fixes(names=["gfx-override"])
    """,
    )
    fleet.pyinfra("-y", deploy="mine.py")
    assert (
        fleet.ssh(host, "echo $STAGE $HSA_OVERRIDE_GFX_VERSION; id -nG visitor")
        == "1 10.3.0\nvisitor video render\n"
    )
    assert "noretry=0" in host.run(f"cat {paths.MODPROBE}")

    fleet.profile()
    fleet.write("mine.py", "from rocmfleet import operations\noperations.remove()\noperations.verify()\n")
    host.run("echo '[ 9.0] amdgpu 0000:01:00.0: amdgpu: ring gfx timeout' >> /run/lab/kernel.log")
    assert "ring timeout" in fleet.pyinfra("-y", deploy="mine.py", status=1).text
    assert {
        line for line in fingerprint(host) ^ found if "rocmfleet" in line or "environment" in line
    } == set()
