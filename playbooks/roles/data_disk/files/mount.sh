! mountpoint --quiet "$mount_point" || exit 0

find_disks() {
  local pattern
  mapfile -t disks < <(
    for pattern in "${candidates[@]}"; do compgen -G "$pattern" || true; done |
      grep -Ev -- '-part[0-9]+$' | xargs -r -d '\n' readlink -e | sort -u
  )
  ((${#disks[@]}))
}

within 90 find_disks || fail "the data disk is not attached: nothing is at ${candidates[*]}"
((${#disks[@]} == 1)) || refuse "${candidates[*]} fits several disks (${disks[*]}); none was touched"
disk=${disks[0]}

# blkid answers 2 both for a blank disk and for one that it cannot read.
head --bytes 1M "$disk" >/dev/null
probe=0
blkid --probe "$disk" >/dev/null || probe=$?
if ((probe == 2)); then
  echo "formatting $disk, which is blank"
  mkfs.ext4 -q -m 0 -L keelwright-data "$disk"
fi

uuid=$(blkid --probe --usages filesystem --output value --match-tag UUID "$disk" || true)
[[ $uuid ]] || refuse "the data disk $disk is neither blank nor a file system; it was not touched"

mkdir -p "$mount_point"
grep -qs " $mount_point " "$fstab" || printf '\nUUID=%s %s auto defaults,nofail 0 2\n' "$uuid" "$mount_point" >>"$fstab"
mount "$disk" "$mount_point"
echo "mounted $disk at $mount_point"
