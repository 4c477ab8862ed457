"""Things that people and hardware do to a lab host."""

import shutil
import textwrap

from lab.hardware import make_sysfs
from tests.support import archives
from tests.support.fleet import eventually, shadow

OPTION = "module_options: {amdgpu: {noretry: 0}}\n"
SMOKE = """checks: {commands: {smoke: 'test -z "$BAD"'}}\n"""
# What arming a trial calls. tests/support/platforms.py has a host boot by what they leave.
TRIAL_TOOLS = {
    "update-grub": "true",
    "systemctl": "true",
    "grub-editenv": '[ $2 = set ] || exit 0; printf "# GRUB Environment Block\\n$3\\n" > $1',
    "grub-script-check": "true",
    "grub-mkrelpath": "echo $1",
    "grub-probe": "case $1 in *fs_uuid) echo 1234;; *=fs) echo ext2;; esac",
}
TRIAL_COMMAND = "$(sed -n 's/^ExecStart=//p' /etc/systemd/system/rocmfleet-trial.service)"
# The smallest image that the real tools make, for tests that rebuild it many times.
QUICK_IMAGE = """
cd /usr/share/initramfs-tools/hooks && rm -f $(ls | grep -v klibc)
printf 'COMPRESS=zstd\\nCOMPRESSLEVEL=1\\n' > /etc/initramfs-tools/conf.d/quick
update-initramfs -u
"""


def put(host, path, text, mode="644"):
    data = text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
    host.run(f"mkdir -p \"$(dirname '{path}')\"; cat > '{path}'; chmod {mode} '{path}'", data)


def text_of(host, path):
    """A file's text; empty if there is none."""
    return host.run(f"cat {path} 2>/dev/null || true")


def as_student(host, script):
    return host.run("su student1 -s /bin/sh -c 'cd; sh -e'", script.encode())


def swap_gpus(host, *cards):
    host.power_off()
    shutil.rmtree(host.folder / "sys")
    make_sysfs(host.folder / "sys", cards)
    host.power_on()
    host.wait()


def make_venv(host, where="/home/student1/venv", owner="student1"):
    """An environment with the layout of a PyTorch ROCm wheel. Answer with the wheel's folder."""
    torch = f"{where}/lib/python3.13/site-packages/torch"
    put(host, f"{where}/pyvenv.cfg", "home = /usr/bin\n")
    put(host, f"{torch}/lib/libhsa-runtime64.so", archives.library(0))
    put(
        host,
        f"{torch}/__init__.py",
        "import ctypes\nmark = ctypes.CDLL(__path__[0] + '/lib/libhsa-runtime64.so').mark()\n",
    )
    host.run(f"mkdir {where}/bin; ln -s /usr/bin/python3 {where}/bin/python; chown -Rh {owner}: {where}")
    return torch


def torch_mark(host, where="/home/student1/venv"):
    """Which runtime the environment's PyTorch loads: 0 is its own."""
    return int(host.run(f"{where}/bin/python -B -c 'import torch; print(torch.mark)'"))


def pretend_grub(host):
    """Make the host look to the planner like one that can have a trial boot."""
    for tool, script in TRIAL_TOOLS.items():
        shadow(host, tool, script)
    put(host, "/boot/grub/grub.cfg", "menuentry x {\n linux /boot/vmlinuz-old\n}\nsource custom.cfg\n")
    put(host, "/lab/quirk.sh", "mkdir -p /run/systemd/system\n")
    host.run("mkdir -p /run/systemd/system")


def boot_into_trial(host):
    """Reboot, and run the trial's unit as systemd would."""
    host.reset()
    host.run(TRIAL_COMMAND)


def log(host, text):
    """Add lines to the kernel's log."""
    host.run("cat >> /run/lab/kernel.log", (text + "\n").encode())


def allergic(host, reaction):
    """At each boot with OPTION live, the host runs `reaction`."""
    put(host, "/lab/quirk.sh", f"if grep -q noretry /run/lab/modprobe; then {reaction}; fi\n")


def detach(host, script, user="student1"):
    """Leave a process running with no login. Answer with its id."""
    put(host, "/tmp/job", f"echo $$ > /tmp/job-pid-{user}\n{script}\n")
    become = f"setpriv --reuid {user} --regid $(id -g {user}) --init-groups"
    host.run(f"rm -f /tmp/job-pid-{user}; setsid {become} sh /tmp/job >/dev/null 2>&1 </dev/null &")
    return eventually(lambda: text_of(host, f"/tmp/job-pid-{user}").strip())


def boot_id(host):
    return text_of(host, "/proc/sys/kernel/random/boot_id")


def having(hosts, text, path="/etc/environment"):
    """The names of the hosts that have this text in a file."""
    return [host.name for host in hosts if text in text_of(host, path)]
