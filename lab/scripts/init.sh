# Inside a lab host: do what the kernel would do with its initramfs, then run sshd until `reboot`.
kernel=$1
trap 'exit 0' HUP
echo '[    2.000000] [drm] amdgpu kernel modesetting enabled.' > /run/lab/kernel.log

# As on a desktop, the driver loads from the image, so the image's copy of modprobe.d decides.
: > /run/lab/modprobe
if [ -e /lab/booted ]; then
  mkdir /run/lab/image && cd /run/lab/image
  if [ -e "/boot/initramfs-$kernel.img" ]; then
    lsinitrd --unpack "/boot/initramfs-$kernel.img"
  else
    unmkinitramfs "/boot/initrd.img-$kernel" .
  fi
  mkdir -p etc/modprobe.d
  modprobe -S "$kernel" -C etc/modprobe.d -c | grep -E '^(options|blacklist) ' > /run/lab/modprobe || true
  cd / && rm -r /run/lab/image
fi
touch /lab/booted
while read -r verb module settings; do
  for setting in $settings; do
    parameter=/sys/module/$module/parameters/${setting%%=*}
    if [ "$verb" = options ] && [ -f "$parameter" ]; then echo "${setting#*=}" > "$parameter"; fi
  done
done < /run/lab/modprobe

if grep -qx 'blacklist amdgpu' /run/lab/modprobe; then
  rm -r /sys/module/amdgpu /sys/devices/virtual/kfd /sys/bus/pci/devices/*/driver
else
  # Sparse files, which ROCr can map as it would the devices.
  nodes=/dev/kfd minor=128
  for gpu in /sys/bus/pci/devices/*/driver; do nodes="$nodes /dev/dri/renderD$minor" minor=$((minor + 1)); done
  truncate -s 64G $nodes && chgrp render $nodes && chmod 660 $nodes
fi

# A test's own misbehaving hardware.
if [ -e /lab/quirk.sh ]; then . /lab/quirk.sh; fi
env -i /usr/sbin/sshd -o "ListenAddress=$ADDRESS" -E /run/lab/sshd.log
# A forgotten host switches itself off.
sleep 10800 &
wait
touch /lab/off
