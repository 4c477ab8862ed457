# What a virtual machine needs to boot by itself, in each of the ways that are tested, and two spare kernels.
sed -n '1s/ trixie / trixie-backports /p' /etc/apt/sources.list > /etc/apt/sources.list.d/backports.list
apt-get update
apt-get install -y --no-install-recommends \
  systemd systemd-sysv libpam-systemd dbus e2fsprogs dosfstools xfsprogs iproute2 lvm2 cryptsetup-initramfs \
  grub-efi-amd64 grub-efi-amd64-signed grub-pc-bin shim-signed efibootmgr mokutil \
  systemd-boot systemd-boot-efi-amd64-signed
dkms generate_mok

# Under emulation, each hook and each module costs seconds at every rebuild. A machine brings back what it needs.
mkdir -p /lab/hooks
cd /usr/share/initramfs-tools/hooks
mv crypt* lvm2 dmsetup /lab/hooks
rm -f xfs thermal resume
prune() (
  cd "$1" && rm -rf sound arch/x86/kvm
  (cd net && rm -rf netfilter sched wireless mac80211 bluetooth sunrpc ipv4 ipv6 bridge sctp)
  (cd fs && rm -rf ocfs2 smb nfs nfsd f2fs ceph gfs2 bcachefs ubifs btrfs)
  cd drivers
  rm -rf net/*/ infiniband staging scsi iio comedi usb hid input hwmon ata mtd isdn watchdog crypto misc mmc \
    bluetooth target nvme accel media/usb media/pci media/dvb-frontends media/tuners media/i2c media/common \
    media/radio media/platform media/rc/keymaps gpu/drm/i915 gpu/drm/xe gpu/drm/nouveau gpu/drm/radeon gpu/drm/vmwgfx
)
for kernel in /usr/lib/modules/*; do prune "$kernel/kernel" && depmod "${kernel##*/}"; done

# Debian's own packages with their own scripts, less those modules, and not compressed.
spare() {
  mkdir -p "/lab/$1/partial" && cd "/lab/$1" && shift
  apt-get install -y --no-install-recommends --download-only -o "Dir::Cache::archives=$PWD" "$@"
  for package in *.deb; do
    dpkg-deb --raw-extract "$package" tree
    for modules in tree/usr/lib/modules/*/kernel; do if [ -d "$modules" ]; then prune "$modules"; fi; done
    dpkg-deb -Znone --build tree "$package" && rm -r tree
  done
}
spare cloud-kernel linux-image-cloud-amd64
spare newer-kernel -t trixie-backports linux-image-amd64
rm /etc/apt/sources.list.d/backports.list
: > /etc/apt/sources.list
rm -rf /var/lib/apt/lists/*
