# A workstation with real sshd, sudo, kmod, amdgpu.ko, initramfs-tools and dracut.
packages=openssh-server,sudo,python3,initramfs-tools,dracut-core,kmod,zstd,procps,cron,patch

# MODULES=list keeps a rebuild to a second or two. It has to be set before the kernel arrives.
mmdebstrap --variant=apt --include="$packages" \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --dpkgopt=force-unsafe-io \
  --customize-hook='sed -i "s/^MODULES=.*/MODULES=list/" "$1/etc/initramfs-tools/initramfs.conf"' \
  --customize-hook='chroot "$1" apt-get install -y --no-install-recommends linux-image-amd64' \
  trixie upper

chroot upper sh -ec '
  groupadd -rf render
  useradd -m -s /bin/bash -p "*" admin
  useradd -m -s /bin/bash -p "*" student1
  echo "admin ALL=(ALL) NOPASSWD: ALL" > /etc/sudoers.d/admin'
