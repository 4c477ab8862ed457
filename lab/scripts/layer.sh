# Runs $SCRIPT inside an overlay on $LAYERS, leaving what it changed in ./upper.
mkdir upper work root
mount -t overlay overlay -o "lowerdir=$LAYERS,upperdir=$PWD/upper,workdir=$PWD/work" root
mount -t proc proc root/proc
mount --bind -o ro root/proc/sys root/proc/sys
mount -t tmpfs tmpfs root/run
mount -t tmpfs -o mode=755 tmpfs root/dev
for node in null zero random urandom; do cp -a "/dev/$node" root/dev/; done
ln -s /proc/self/fd root/dev/fd
for name in hosts resolv.conf; do
  touch "root/etc/$name"
  mount --bind -o ro "/etc/$name" "root/etc/$name"
done
printf '#!/bin/sh\nexit 101\n' > root/usr/sbin/policy-rc.d
chmod +x root/usr/sbin/policy-rc.d
cp "$SCRIPT" root/run/layer.sh
DEBIAN_FRONTEND=noninteractive chroot root sh -eu /run/layer.sh
chroot root apt-get clean
rm root/usr/sbin/policy-rc.d
