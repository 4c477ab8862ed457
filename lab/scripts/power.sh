# Boots a lab host again whenever its process 1 ends.
until [ -e "$HOST/upper/lab/off" ]; do
  unshare --mount --uts --ipc --pid --fork --kill-child sh -e "$SCRIPTS/boot.sh" || sleep 0.2
done
