"""Where things are on a host. Both ends read these names."""

STATE_DIR = "/var/lib/rocmfleet"
STATE = STATE_DIR + "/state.json"
LOCK = STATE_DIR + "/lock"
LEASE = STATE_DIR + "/lease"
MANIFESTS = STATE_DIR + "/manifests"
ORIGINALS = STATE_DIR + "/originals"
SOURCE_MANIFESTS = STATE_DIR + "/source-manifests"
PROGRAM = STATE_DIR + "/program"

MODPROBE = "/etc/modprobe.d/zz-rocmfleet.conf"
DRACUT = "/etc/dracut.conf.d/zz-rocmfleet.conf"
GRUB = "/etc/default/grub.d/zz-rocmfleet.cfg"
SHELL = "/etc/profile.d/zz-rocmfleet.sh"
LINKER = "/etc/ld.so.conf.d/zz-rocmfleet.conf"
# For ld.so the first folder that holds a library wins, so ours is pulled to the front.
LINKER_FIRST = "/etc/ld.so.conf.d/00-rocmfleet.conf"
UDEV = "/etc/udev/rules.d/zz-rocmfleet.rules"
ONNX = "/etc/rocmfleet/onnxruntime.json"
APT_SOURCES = "/etc/apt/sources.list.d/zz-rocmfleet.sources"
APT_PIN = "/etc/apt/preferences.d/zz-rocmfleet.pref"
APT_KEY = "/etc/apt/keyrings/zz-rocmfleet.asc"
DNF_REPO = "/etc/yum.repos.d/zz-rocmfleet.repo"
DNF_KEY = "/etc/pki/rpm-gpg/zz-rocmfleet.asc"
DKMS_FORCE = "/usr/share/dkms/modules_to_force_install/zz-rocmfleet"
OWNED = (
    *(MODPROBE, DRACUT, GRUB, SHELL, LINKER, LINKER_FIRST, UDEV, ONNX),
    *(APT_SOURCES, APT_PIN, APT_KEY, DNF_REPO, DNF_KEY, DKMS_FORCE),
)

UNITS = "/etc/systemd/system"
UNIT_DROP_IN = "zz-rocmfleet.conf"
ENVIRONMENT = "/etc/environment"
BASHRC = "/etc/bash.bashrc"
# In order of precedence between files of one name.
MODPROBE_DIRS = tuple(root + "/modprobe.d" for root in ("/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"))

RUNTIME = "/opt/rocm-patched"
RUNTIMES = "/opt/rocmfleet"
# A wheel gets a copy of each patched library, named `<library>.patched-<runtime>`.
WHEEL_COPY = ".patched-"
DKMS_NAME = "rocmfleet-amdgpu"
DKMS_TREE = "/var/lib/dkms/" + DKMS_NAME

# Boot loaders that keep their own copy of an image learn of a new one here.
IMAGE_HOOKS = "/etc/initramfs/post-update.d"
GRUB_FOLDER = "/boot/grub"
GRUB_CUSTOM = GRUB_FOLDER + "/custom.cfg"
GRUB_ENV = GRUB_FOLDER + "/grubenv"
KERNEL_CMDLINE = "/etc/kernel/cmdline"
STOCK_KERNEL_CMDLINE = "/usr/lib/kernel/cmdline"
FALLBACK = "/boot/rocmfleet-fallback"
FALLBACK_ENTRY = "rocmfleet-fallback.conf"
TRIAL_UNIT = UNITS + "/rocmfleet-trial.service"
TRIAL_PANIC = "/etc/default/grub.d/zz-rocmfleet.trial.cfg"
TRIAL_FILES = (TRIAL_UNIT, TRIAL_PANIC, FALLBACK)
# On the fallback entry's command line; whatever follows it was added by us.
FALLBACK_ARG = "rocmfleet.fallback=1"

BEGIN = "# BEGIN rocmfleet"
END = "# END rocmfleet"
RETIRED = "#rocmfleet-retired# "
