"""The trial's boot unit, run on a lab host as systemd would run it. GRUB itself runs in tests/slow."""

import pytest

from rocmfleet.host import paths
from tests.support.acts import OPTION, QUICK_IMAGE, TRIAL_COMMAND, boot_into_trial, pretend_grub, put, text_of
from tests.support.fleet import fingerprint, shadow

LOADER = "/etc /boot/grub"


@pytest.fixture
def host(host, fleet):
    pretend_grub(host)
    shadow(host, "grub-editenv", 'echo "$2 $3" > /lab/counter')
    host.run(QUICK_IMAGE)
    fleet.enlist([host], trial_timeout=1)
    return host


def test_a_healthy_boot_confirms_the_trial_and_clears_it_away(fleet, host):
    fleet.profile(OPTION + "kernel_args: [iommu=pt]")
    host.run("echo ' linux /boot/vmlinuz-old iommu=pt' >> /boot/grub/grub.cfg; echo iommu=pt > /lab/cmdline")
    assert "trial boot" in fleet.apply().targets
    assert text_of(host, "/lab/counter") == "set rocmfleet_trial=armed\n"
    assert "'amdgpu.noretry=-1'" in text_of(host, paths.GRUB_CUSTOM), "the fallback pins the live value"
    sourced = f"GRUB_CMDLINE_LINUX_DEFAULT=quiet; . {paths.GRUB}; echo $GRUB_CMDLINE_LINUX_DEFAULT"
    assert host.run(sourced) == "quiet iommu=pt\n"

    host.run(TRIAL_COMMAND)
    assert text_of(host, paths.TRIAL_UNIT), "the boot that armed it proves nothing"
    boot_into_trial(host)

    assert fleet.json("history").host["history"][-1]["what"] == "confirmed by a boot"
    assert text_of(host, "/lab/counter") == "unset rocmfleet_trial\n"
    assert (
        host.run(f"find /boot /etc {paths.STATE_DIR} -name '*trial*' -o -name '*fallback' -o -name program")
        == ""
    )
    assert fleet.json("status").host["state"] == "ok"


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("rm -r /sys/devices/virtual/kfd", "0 of 1 GPUs came up"),
        ("rm -r /sys/module/amdgpu", "the amdgpu module did not load"),
        ("echo 1 > /sys/module/amdgpu/parameters/noretry", "amdgpu.noretry is 1, not 0"),
    ],
)
def test_an_unhealthy_boot_reboots_into_the_fallback_which_restores_the_files(fleet, host, fault, why):
    fleet.profile("env: {STAGE: good}")
    fleet.apply()
    good = fingerprint(host, LOADER)
    fleet.profile("env: {STAGE: bad}\n" + OPTION)
    fleet.apply()
    host.reset()
    # What GRUB would do with the counter at `tried`.
    host.run(f"{fault}; echo {paths.FALLBACK_ARG} > /lab/cmdline")
    shadow(host, "reboot", "touch /lab/rebooted")

    host.run(TRIAL_COMMAND)

    assert host.run("ls /lab/rebooted; cat /lab/counter") == "/lab/rebooted\nset rocmfleet_trial=tried\n"
    boot_into_trial(host)
    assert fingerprint(host, LOADER) == good
    status = fleet.json("status", status=1)
    assert (status.host["state"], status.host["generation"]) == ("rolled-back", 1)
    assert why in status.out
    assert fleet.json("rollout", "-y", status=1).host["state"] == "rolled-back"


@pytest.mark.parametrize("hardware", ["true", "rm -r /sys/devices/virtual/kfd /sys/bus/pci/devices"])
def test_a_roll_out_says_why_a_trial_failed_and_claims_no_more(fleet, host, hardware):
    pretend_grub(host)
    put(host, "/lab/cmdline", paths.FALLBACK_ARG)
    put(host, "/lab/quirk.sh", f"mkdir -p /run/systemd/system\n{TRIAL_COMMAND}\n{hardware}\n")
    fleet.profile(OPTION)

    result = fleet.json("rollout", "-y", "--gpu-timeout=1s", status=1)

    assert result.host["state"] == "rolled-back"
    assert "its trial boot failed" in result.out and "passes its checks" not in result.out
