# What a virtual machine needs to boot by itself.
apt-get update
echo 'grub-pc grub-pc/install_devices_empty boolean true' | debconf-set-selections
apt-get install -y --no-install-recommends \
  grub-pc systemd systemd-sysv libpam-systemd dbus e2fsprogs iproute2
