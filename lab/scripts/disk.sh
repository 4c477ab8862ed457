# Makes ./disk.raw, a bootable disk but for GRUB itself, from $LAYERS and the files in ./upper.
mkdir work root
mount -t overlay overlay -o "lowerdir=$LAYERS,upperdir=$PWD/upper,workdir=$PWD/work" root
mount -t proc proc root/proc
mount -t tmpfs tmpfs root/dev && cp -a /dev/null /dev/urandom root/dev/ && ln -s /proc/self/fd root/dev/fd
chroot root sh -ec '
  systemctl enable systemd-networkd lab-gpu
  systemctl mask apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service dpkg-db-backup.timer
  update-initramfs -u -k all'
cp root/boot/vmlinuz-* vmlinuz && cp root/boot/initrd.img-* initrd
umount root/proc root/dev
truncate -s 6G disk.raw
echo 'start=2048, bootable' | sfdisk --quiet disk.raw
mke2fs -q -t ext4 -L root -d root -E offset=1048576 disk.raw 6000M
