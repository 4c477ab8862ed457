"""Settings reach every reader exactly, and hand-made ones are taken over."""

import json

from rocmfleet.host import paths
from tests.support.fleet import eventually, fingerprint

ODD = {
    "SPACES": " a  b ",
    "QUOTE": 'say "hi"',
    "APOSTROPHE": "it's",
    "TICK": "`touch /tmp/ran`",
    "PERCENT": "%h 100%",
    "EMPTY": "",
    "WORDS": "größe;*?&|",
}
LEFTOVERS = """
printf '# From a forum\\noptions amdgpu mtype_local=1\\noptions amdgpu noretry=0 vm_fragment_size=9\\n' > /etc/modprobe.d/amdgpu-mtype.conf
cat > /etc/profile.d/rocm-patched.sh <<'END'
export HSA_OVERRIDE_GFX_VERSION=10.3.0
if [ -d /opt ]; then
  export HSA_ENABLE_SDMA=0
fi
export ROCM_PATH=/opt/rocm-patched
export LD_LIBRARY_PATH=/opt/rocm-patched/lib:$LD_LIBRARY_PATH
export PATH=/opt/rocm/bin:$PATH
export HSA_USE_SVM=0
export HSA_XNACK=0 # off
export MIOPEN_DEBUG_DISABLE_CACHE=1
export EDITOR=vim
END
update-initramfs -u
"""
OVERWRITTEN = """
mkdir -p /run/p/DEBIAN /run/p/opt/rocm/lib /run/p/opt/rocm/.info && cd /run/p
echo stock > opt/rocm/lib/libhsa-runtime64.so.1.14 && echo 6.2.4-139 > opt/rocm/.info/version
printf 'Package: hsa-rocr\\nVersion: 1\\nArchitecture: all\\nMaintainer: lab\\nDescription: x\\n' > DEBIAN/control
dpkg-deb -b . /run/p.deb && dpkg -i /run/p.deb && echo patched > /opt/rocm/lib/libhsa-runtime64.so.1.14
"""


def variables(output):
    return dict(entry.partition("=")[::2] for entry in output.split("\0"))


def test_odd_values_arrive_exactly_in_every_reader(fleet, host):
    fleet.profile(
        f"env: {json.dumps(ODD, ensure_ascii=False)}\nprepend: {{PATH: [/opt/rocm/bin], LD_LIBRARY_PATH: [/opt/x]}}"
    )
    fleet.apply()

    readers = {
        "ssh": fleet.ssh(host, "env -0"),
        "login": host.run("su - student1 -c 'env -0'"),
        "sh": host.run(f"set -u; . {paths.SHELL}; . {paths.SHELL}; env -0"),
        "sourced": host.run("set -a; . /etc/environment; env -0"),
    }
    host.run(
        "echo '@reboot student1 env -0 > /tmp/cron.part; mv /tmp/cron.part /tmp/cron' > /etc/cron.d/lab; cron"
    )
    readers["cron"] = eventually(lambda: host.run("cat /tmp/cron 2>/dev/null || true"))

    for reader, output in readers.items():
        assert {name: variables(output).get(name) for name in ODD} == ODD, reader
    assert variables(readers["sh"])["LD_LIBRARY_PATH"] == "/opt/x"
    assert variables(readers["login"])["PATH"].startswith("/opt/rocm/bin:/usr")
    assert host.run("ls /tmp | grep -c ran || true") == "0\n"
    assert fleet.json("verify").checks["login environment"] == "passed"


def test_a_later_foreign_line_does_not_win(fleet, host):
    fleet.profile("env: {STAGE: ours}")
    fleet.apply()
    host.run("echo STAGE=theirs-secret >> /etc/environment")

    assert "secret" not in fleet.run("apply", "-y").text
    assert fleet.ssh(host, "echo $STAGE") == "ours\n"
    fleet.run("remove", "-y")
    assert host.run("cat /etc/environment") == "STAGE=theirs-secret\n"


def test_conflicts_are_named_and_a_blacklist_blocks_the_reboot_until_it_is_lifted(fleet, host):
    host.run("""
        printf 'blacklist radeon\\nblacklist amdgpu\\n' > /etc/modprobe.d/blacklist-amdgpu.conf
        echo 'options amdgpu noretry=1' > /usr/lib/modprobe.d/99-vendor.conf
        update-initramfs -u""")
    host.reset()
    found = fingerprint(host)
    fleet.profile("module_options: {amdgpu: {noretry: 0}}")

    plan = fleet.json("plan")
    assert plan.host["gpus"][0]["gfx"] == "gfx1031"
    assert "/etc/modprobe.d/blacklist-amdgpu.conf:2" in plan.out
    assert "/usr/lib/modprobe.d/99-vendor.conf:1" in plan.out
    assert fleet.json("rollout", "-y", status=1).host["state"] == "refused"
    assert fingerprint(host) == found

    fleet.profile("fixes: [remove-blacklist]")
    assert fleet.json("rollout", "-y").checks["driver"] == "passed"
    assert host.run("grep -v '^#' /etc/modprobe.d/blacklist-amdgpu.conf") == "blacklist radeon\n"
    assert "blacklist amdgpu" in host.run(f"cat {paths.ORIGINALS}/*")
    fleet.run("remove", "-y")
    assert fingerprint(host) == found


def test_a_kernel_argument_that_beats_our_option_fails_the_check(fleet, host):
    host.run("echo amdgpu.noretry=1 > /lab/cmdline")
    host.reset()
    fleet.profile("module_options: {amdgpu: {noretry: 0}}")

    result = fleet.apply(status=1)

    assert result.checks["amdgpu.noretry"] == "failed"
    assert "beats modprobe.d" in result.out


def test_a_host_without_a_boot_loader_takes_the_other_steps(fleet, host):
    fleet.profile("fixes: [iommu-passthrough, gfx-override]")

    assert "neither update-grub nor grubby" in fleet.apply(status=1).out
    assert fleet.ssh(host, "echo $HSA_OVERRIDE_GFX_VERSION") == "10.3.0\n"


def test_access_is_tested_as_the_user_not_by_group(fleet, host):
    fleet.profile("users: [student1]")
    assert fleet.json("verify", status=1).checks["access for student1"] == "failed"
    host.run("chmod 666 /dev/kfd /dev/dri/*")
    assert fleet.json("verify", status=3).checks["access for student1"] == "passed"


def test_a_mixed_lab_converges_with_no_profile_typed(lab, fleet):
    hosts = lab.add(["gfx1010"], ["gfx1031"], ["gfx1031"], ["gfx1100"], ["gfx1036", "gfx1100"], ["gfx90a"])
    fleet.enlist(hosts, profile=None)
    for host in hosts[:3]:
        host.run(LEFTOVERS)
    hosts[0].run(OVERWRITTEN)
    hosts[3].run("printf 'TOKEN=x\\nHSA_OVERRIDE_GFX_VERSION=10.3.0\\n' > /etc/environment")
    hosts[4].run("echo 'export HIP_VISIBLE_DEVICES=1' > /etc/profile.d/gpu.sh")
    fleet.profile("# mine", name="ws006", gpu="cdna2")
    found = [fingerprint(host) for host in hosts]

    said = fleet.run("discover").out
    for phrase in (
        "mtype_local=1 is without effect",
        "is not as its package installed it",
        "MIOPEN_DISABLE_CACHE",
        "gfx1030 code on gfx1100",
        "patched by hand",
        "rocm-patched.sh:3 stays as it is: it does not always run",
    ):
        assert phrase in said
    profiles = {path.stem: path.read_text() for path in fleet.root.glob("profiles/*")}
    assert sorted(name for name in profiles if "gfx" in name) == [
        "gfx1010",
        "gfx1031",
        "gfx1100",
        "gfx1100-2",
    ]
    assert "- gfx-override\n- no-svm\n- vm-defaults" in profiles["gfx1031"]
    assert "# mine" in profiles["ws006"]
    fleet.run("discover")
    assert {path.stem: path.read_text() for path in fleet.root.glob("profiles/*")} == profiles

    fleet.run("plan")
    fleet.apply()
    fleet.assert_converged()
    seen = "su - student1 -c 'echo $HSA_OVERRIDE_GFX_VERSION/$HSA_USE_SVM/$ROCR_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES/$EDITOR' 2>&1"
    assert [host.run(seen).strip() for host in hosts] == [
        "/0///vim",
        "10.3.0/0///vim",
        "10.3.0/0///vim",
        "////",
        "///1/",
        "////",
    ]

    fleet.write("profiles/gfx1031.yaml", "gpu: gfx1031")
    fleet.apply()
    hosts[1].reset()
    assert hosts[1].run(seen + "; cat /sys/module/amdgpu/parameters/noretry").split() == ["////vim", "-1"]
    fleet.run("remove", "-y")
    assert [fingerprint(host) for host in hosts] == found


def test_an_ansible_inventory_serves_as_the_inventory(lab, fleet):
    jump, _, last = lab.add(["gfx1031"], ["gfx1031"], ["gfx1100"])
    fleet.write(
        "inventory/hosts.ini",
        f"""
        [small]
        ws[001:002] profile=lab
        [large]
        big ansible_host={last.address} ansible_port=2222 ansible_user=admin ansible_ssh_common_args='-F {lab.ssh_config} -J ws001'
        [radeon:children]
        small
        large
    """,
    )
    fleet.write("group_data/all.py", f"ssh_config_file = {str(lab.ssh_config)!r}")
    fleet.profile("env: {A: b}")
    fleet.profile("env: {A: c}", name="big", gpu="rdna3")

    fleet.pyinfra("-y", "--limit", "small")
    assert fleet.json("plan", "--limit", "radeon").states == {
        "ws001": "ok",
        "ws002": "ok",
        "big": "changes-pending",
    }
    assert jump.run("cat /run/lab/sshd.log").count("Accepted") == 4


def test_a_service_under_cgroup_v1_is_seen(fleet, host):
    group = "/sys/fs/cgroup/systemd/system.slice/ollama.service"
    host.run(f"mkdir -p {group}; setsid sleep 60 </dev/null >/dev/null 2>&1 & echo $! > {group}/cgroup.procs")
    fleet.profile("env: {HSA_ENABLE_SDMA: '0'}\nservices: [ollama]")
    assert fleet.apply().checks["ollama.service"] == "awaiting-reboot"
