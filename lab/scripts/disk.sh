# Makes ./disk.raw from $LAYERS and the files in ./upper. It has no boot loader yet.
# Its partitions are the EFI system partition, one for GRUB under a BIOS, a spare one, and the root.
mkdir work root
mount -t overlay overlay -o "lowerdir=$LAYERS,upperdir=$PWD/upper,workdir=$PWD/work" root
mount -t proc proc root/proc
mount -t tmpfs tmpfs root/dev && cp -a /dev/null /dev/urandom root/dev/ && ln -s /proc/self/fd root/dev/fd
chroot root sh -ec '
  mkdir -p /boot/efi /etc/systemd/system-generators
  ln -s /dev/null /etc/systemd/system-generators/systemd-ssh-generator
  systemctl enable systemd-networkd
  systemctl mask apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service dpkg-db-backup.timer cron.service \
    systemd-networkd-wait-online.service ldconfig.service systemd-hwdb-update.service lvm2-monitor.service \
    systemd-boot-update.service xfs_scrub_all.timer fstrim.timer e2scrub_all.timer
  update-initramfs -u -k all'
cp root/boot/vmlinuz-* vmlinuz && cp root/boot/initrd.img-* initrd && cp root/var/lib/dkms/mok.pub .
umount root/proc root/dev
truncate -s $((ROOT_START + ROOT_SIZE + (32 << 20))) disk.raw
sfdisk --quiet disk.raw <<END
label: gpt
start=1MiB, size=400MiB, type=U
size=1MiB, type=21686148-6449-6E6F-744E-656564454649
size=600MiB, type=L
start=$((ROOT_START / 512)), type=L
END
mke2fs -q -F -t ext4 -L root -d root -E "offset=$ROOT_START,nodiscard" disk.raw $((ROOT_SIZE >> 20))M
