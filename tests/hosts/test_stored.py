"""What the first release stored opens whole: a host, a snapshot and an open trial."""

import json

import pytest

from rocmfleet.host import paths
from tests.support.acts import OPTION, boot_into_trial, pretend_grub, put, text_of
from tests.support.fleet import ROOT, fingerprint

STORED = ROOT / "tests/stored"
BASE = """fixes: [gfx-override]
users: [student1]
services: [ollama]
adopt: [/etc/profile.d/hand.sh, /etc/modprobe.d/hand.conf]
"""


def set_up_as_stored(host, name):
    """Give a lab host the stored files, and what goes with them. Answer with how it was before."""
    put(host, "/etc/profile.d/hand.sh", "export HSA_XNACK=1\n")
    put(host, "/etc/modprobe.d/hand.conf", "options amdgpu cwsr_enable=0\n")
    host.run("usermod -aG render,video student1; usermod -G '' student1")  # So that its backups exist.
    before = fingerprint(host)
    stored = json.loads((STORED / name).read_text())
    # A trial stays open for as long as the boot that armed it.
    if armed_in := json.loads(stored[paths.STATE])["trial"].get("boot"):
        boot_id = text_of(host, "/proc/sys/kernel/random/boot_id").strip()
        stored[paths.STATE] = stored[paths.STATE].replace(armed_in, boot_id)
    for path, text in stored.items():
        put(host, path, text.encode())
    host.run("cp -a /etc/group- /etc/gshadow- /run; usermod -aG render,video student1; cp -a /run/g*- /etc")
    host.run("update-initramfs -u")
    return before


def test_a_host_carries_on_rolls_back_and_is_removed(fleet, host):
    before = set_up_as_stored(host, "host-format-1.json")
    host.reset()
    fleet.profile(BASE + "env: {STAGE: 2}\n" + OPTION)
    assert (fleet.json("status").host["generation"], fleet.apply().targets) == (2, [])

    fleet.profile(BASE + "env: {STAGE: 3}\n" + OPTION)
    assert "it was rolled back" in fleet.apply(status=1).out
    assert fleet.json("rollback", "-y").host["generation"] == 1
    assert fleet.ssh(host, "echo $STAGE") == "1\n"
    assert len(fleet.json("history").host["history"]) == 5

    fleet.run("remove", "-y")
    assert fingerprint(host) == before


@pytest.mark.parametrize("falling_back", [False, True])
def test_an_open_trial_and_roll_out_come_to_their_end(fleet, host, falling_back):
    pretend_grub(host)
    set_up_as_stored(host, "trial-format-1.json")
    host.run(f"mkdir {paths.FALLBACK}; touch {paths.FALLBACK}/vmlinuz {paths.FALLBACK}/initrd")
    fleet.profile(BASE + "env: {STAGE: 2}\nreboot: manual\n" + OPTION)
    # This notes what the image holds, and so hands the trial over to today's release.
    assert fleet.apply().targets == []
    put(host, "/lab/cmdline", paths.FALLBACK_ARG if falling_back else "")

    boot_into_trial(host)

    result = fleet.json("rollout", "-y", status=int(falling_back))
    assert result.host["state"] == ("rolled-back" if falling_back else "ok")
    assert fleet.ssh(host, "echo $STAGE") == ("1\n" if falling_back else "2\n")
    assert ("retired" in text_of(host, "/etc/modprobe.d/hand.conf /etc/profile.d/hand.sh")) != falling_back
    assert (
        host.run("find /boot /etc -name '*rocmfleet*trial*' -o -name '*-fallback' -o -name custom.cfg") == ""
    )


def test_a_snapshot_gives_the_plan_that_it_gave(folder):
    folder.write("saved/ws001.json", (STORED / "snapshot-format-1.json").read_bytes())
    folder.profile(BASE + "env: {STAGE: 4}\nmodule_options: {amdgpu: {noretry: 1}}\nonnx: {mode: auto}\n")
    (then,) = json.loads((STORED / "plan-format-1.json").read_text())["hosts"].values()

    now = folder.json("plan", "--from=saved").host

    for report in (then, now):
        report["changes"] = [(change["target"], change["action"]) for change in report["changes"]]
        report["findings"] = [(one["level"], one["message"].partition(",")[0]) for one in report["findings"]]
    assert now == then
