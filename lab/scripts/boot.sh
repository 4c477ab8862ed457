# One boot of a lab host, as process 1 of fresh namespaces. $HOST/sys is its hardware.
root=$HOST/root
mount -t overlay overlay -o "lowerdir=$LAYERS,upperdir=$HOST/upper,workdir=$HOST/work" "$root"
mount -t proc proc "$root/proc"
mount --bind -o ro "$root/proc/sys" "$root/proc/sys"
for folder in sys run dev; do mount -t tmpfs -o mode=755 tmpfs "$root/$folder"; done
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty "$root/dev/"
mkdir "$root/dev/pts" "$root/dev/dri" "$root/run/sshd" "$root/run/lab" "$root/run/lock"
mkdir -m 1777 "$root/dev/shm"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
ln -s pts/ptmx "$root/dev/ptmx"
ln -s /proc/self/fd "$root/dev/fd"
ln -s fd/0 "$root/dev/stdin" && ln -s fd/1 "$root/dev/stdout" && ln -s fd/2 "$root/dev/stderr"
cp -a "$HOST/sys/." "$root/sys/"
while read -r shared; do
  mkdir -p "$root$shared" && mount --bind -o ro "$shared" "$root$shared"
done < "$HOST/shared"

# It boots the newest kernel, unless a test has given it a boot loader, which prints a kernel and its arguments.
choice="$(ls "$root/boot" | sed -n 's/^vmlinuz-//p' | sort -V | tail -n 1) ro quiet"
if [ -e "$root/lab/loader.py" ]; then choice=$(chroot "$root" python3 /lab/loader.py); fi
kernel=${choice%% *}
pretend() { printf '%s\n' "$2" > "$root/run/lab/${1##*/}" && mount --bind "$root/run/lab/${1##*/}" "$root$1"; }
pretend /proc/sys/kernel/random/boot_id "$(cat /proc/sys/kernel/random/uuid)"
pretend /proc/sys/kernel/osrelease "$kernel"
pretend /proc/cmdline "BOOT_IMAGE=/boot/vmlinuz-$choice $(cat "$root/lab/cmdline")"
hostname "$NAME"
cp "$SCRIPTS/init.sh" "$root/run/lab/"
exec setpriv --bounding-set=-sys_boot,-sys_module,-sys_time,-net_admin,-syslog \
  chroot "$root" sh -e /run/lab/init.sh "$kernel"
