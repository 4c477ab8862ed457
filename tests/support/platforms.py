"""Dressing a lab host as another kind of machine. Each stand-in follows the real tool's source."""

from pathlib import Path

from rocmfleet.host import paths
from tests.support.acts import QUICK_IMAGE, TRIAL_COMMAND, TRIAL_TOOLS, put
from tests.support.fleet import eventually, shadow

NEW_KERNEL = "6.99.0-lab"
VARIABLES = "/sys/firmware/efi/efivars"
GLOBAL, LOADER = "8be4df61-93ca-11d2-aa0d-00e098032b8c", "4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
# As 10_linux: the newest kernel at the top, and in a submenu each kernel with its recovery entry.
UPDATE_GRUB = r"""
for part in /etc/default/grub.d/*.cfg; do if [ -e $part ]; then . $part; fi; done
kernels=$(ls /boot | sed -n 's/^vmlinuz-//p' | sort -rV)
entry() { printf "$1menuentry '$2' \$menuentry_id_option '$3' {\n$1\tlinux /boot/vmlinuz-$4 ro $5\n$1}\n"; }
{
  echo 'set default="0"'
  entry '' Debian gnulinux-simple $(echo $kernels | cut -d' ' -f1) "$GRUB_CMDLINE_LINUX_DEFAULT"
  echo "submenu 'Advanced' \$menuentry_id_option 'gnulinux-advanced' {"
  for kernel in $kernels; do
    entry '\t' "Linux $kernel" gnulinux-$kernel-advanced $kernel "$GRUB_CMDLINE_LINUX_DEFAULT"
    entry '\t' "Linux $kernel (recovery mode)" gnulinux-$kernel-recovery $kernel single
  done
  printf '}\nsource ${config_directory}/custom.cfg\n'
} > /boot/grub/grub.cfg
"""
# As bootctl-set-efivar.c: UTF-16 with a final zero, and an empty name deletes the variable.
BOOTCTL = f"""
case $1 in set-default) name=LoaderEntryDefault;; set-oneshot) name=LoaderEntryOneShot;; *) exit 1;; esac
file={VARIABLES}/$name-{LOADER}
if [ -z "$2" ]; then rm -f $file; else (printf '\\7\\0\\0\\0'; printf '%s\\0' "$2" | iconv -t UTF-16LE) > $file; fi
"""
ROCKY_REPOSITORY = "[{0}]\nbaseurl=file:///srv/{0}\ngpgcheck=1\nskip_if_unavailable=0\ngpgkey=file:///srv/amd/rocm/rocm.gpg.key\n"
# Debian packages two plugins with dnf that RHEL does not.
AS_ROCKY = """
printf 'ID=rocky\\nID_LIKE="rhel centos fedora"\\nVERSION_ID=9.4\\n' > /usr/lib/os-release && touch /etc/redhat-release
mkdir -p /etc/dnf/vars /etc/yum.repos.d && echo 9 > /etc/dnf/vars/releasever && echo releasever=9 >> /etc/dnf/dnf.conf
mkdir -p /etc/rpm && echo '%_dbpath /var/lib/rpm' > /etc/rpm/macros
rm -f /usr/lib/python3/dist-packages/dnf-plugins/local.py /usr/lib/python3/dist-packages/dnf-plugins/system_upgrade.py
"""


def running_kernel(host):
    return host.run("cat /proc/sys/kernel/osrelease").strip()


def add_kernel(host, version=NEW_KERNEL, *, driver=True, headers=False):
    """Install a copy of the running kernel under another version, as its package's hooks would."""
    module = "$(find kernel -name amdgpu.ko.xz)" if driver else ""
    host.run(f"""
        old={running_kernel(host)} new={version}
        mkdir /lib/modules/$new && cd /lib/modules/$old
        cp --parents modules.builtin* modules.order {module} ../$new && depmod $new
        {"ln -s $(realpath build) ../$new/build" if headers else ""}
        cp /boot/vmlinuz-$old /boot/vmlinuz-$new && cp /boot/config-$old /boot/config-$new
        update-initramfs -c -k $new 2>/dev/null
        if command -v update-grub; then update-grub; fi""")


def remove_kernel(host, version=NEW_KERNEL):
    host.run(f"rm -r /lib/modules/{version} /boot/*-{version}; update-grub")


def boot_through_grub(host, hardware=""):
    """Give the host a menu that it boots by, and have each boot start the trial's unit after `hardware`."""
    for tool, script in {**TRIAL_TOOLS, "update-grub": UPDATE_GRUB}.items():
        shadow(host, tool, script)
    put(host, "/lab/loader.py", (Path(__file__).parent / "lab_grub.py").read_bytes())
    start_unit = f"(test ! -e {paths.TRIAL_UNIT} || {TRIAL_COMMAND} || touch /lab/unit-died; touch /run/lab/judged) >> /lab/unit.log 2>&1 &"
    put(
        host, "/lab/quirk.sh", f"mkdir -p /run/systemd/system\necho >> /lab/boots\n{hardware}\n{start_unit}\n"
    )
    host.run(f"mkdir -p /boot/grub /run/systemd/system; touch /lab/boots; update-grub; {QUICK_IMAGE}")


def boots(host):
    return len((host.folder / "upper/lab/boots").read_text())


def await_rest(host, count):
    """Wait until the host has booted this often, and its boot unit has ended."""

    def is_at_rest():
        try:
            return boots(host) >= count and host.path("/run/lab/judged").exists()
        except (OSError, IndexError):
            return False

    eventually(is_at_rest)
    host.wait()
    assert boots(host) == count
    assert not host.path("/lab/unit-died").exists(), host.run("cat /lab/unit.log")


def set_variable(host, name, value, vendor=LOADER):
    data = value if isinstance(value, bytes) else (value + "\0").encode("utf-16-le")
    put(host, f"{VARIABLES}/{name}-{vendor}", b"\7\0\0\0" + data)


def loader_variable(host, name):
    path = host.path(f"{VARIABLES}/{name}-{LOADER}")
    return path.read_bytes()[4:].decode("utf-16-le").rstrip("\0") if path.exists() else None


def pretend_rhel_boot(host, options):
    """GRUB with entry files, as 20-grub.install and dracut's rescue hook write them. Answer with their paths."""
    for tool, script in TRIAL_TOOLS.items():
        if tool != "update-grub":
            shadow(host, tool.replace("grub-", "grub2-"), script)
    shadow(host, "grubby", 'echo "$@" >> /lab/grubby')
    put(host, "/boot/grub2/grub.cfg", 'set default="${saved_entry}"\nblscfg\nsource $prefix/custom.cfg\n')
    put(host, "/etc/default/grub", 'GRUB_CMDLINE_LINUX="quiet"\nGRUB_CMDLINE_LINUX_DEFAULT="splash"\n')
    entries = []
    for version in (running_kernel(host), "0-rescue-0a1b"):
        entries.append(f"/boot/loader/entries/0a1b-{version}.conf")
        text = f"title Rocky ({version})\nversion {version}\nlinux /vmlinuz-{version}\noptions {options}\n"
        put(host, entries[-1], text + "grub_users $grub_users\n")
    return entries


def pretend_systemd_boot(host):
    """An entry as 90-loaderentry.install writes it, with copies of the kernel and the image. Answer with it."""
    kernel = running_kernel(host)
    set_variable(host, "LoaderInfo", "systemd-boot 257")
    shadow(host, "bootctl", BOOTCTL)
    shadow(host, "systemctl", "true")
    entry, folder = f"/boot/efi/loader/entries/0a1b-{kernel}.conf", f"/0a1b/{kernel}"
    text = f"version    {kernel}\nsort-key   debian\noptions    ro quiet\nlinux      {folder}/linux\n"
    put(host, entry, f"{text}initrd     {folder}/initrd\n")
    host.run(f"""
        mkdir -p /run/systemd/system /boot/efi{folder} && cd /boot/efi{folder}
        cp /boot/vmlinuz-{kernel} linux && cp /boot/initrd.img-{kernel} initrd""")
    return entry
