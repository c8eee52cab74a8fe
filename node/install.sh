#!/usr/bin/env bash
# install.sh SYSTEM DISK: puts a system that build.sh has made on a disk that is not in use. A new or empty disk is
# partitioned. On a node's disk it replaces the older of the two systems, and leaves the state volume.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin
system=$1 disk=$2 esp=$2@@1M
version=$(<"$system/version") hash=$(<"$system/roothash")
fail() { echo "install.sh: $*" >&2; exit 1; }
name() { sfdisk --part-label "$disk" "$1" 2>/dev/null; }
# extent N: the start and the size of a partition, in bytes.
extent() { sfdisk -l -q -o Start,Size --bytes "$disk" | awk -v n="$1" 'NR == n + 1 { printf "%.0f %s\n", $1 * 512, $2 }'; }
put() { dd of="$disk" bs=4M seek="$1" oflag=seek_bytes conv=notrunc,fsync status=none; }

(($(stat -c %s "$system/system.erofs") <= 2 << 30)) || fail "the system is larger than its partition of 2 GiB"
[[ ! -b $disk || $(blockdev --getss "$disk") == 512 ]] || fail "$disk does not have sectors of 512 bytes"
[[ -e $disk ]] || truncate -s "${DISK_SIZE:-20G}" "$disk"
if [[ "$(name 2) $(name 4) $(name 6)" != system_*" system_"*" state" ]]; then
	cmp -s -n 1M "$disk" /dev/zero || fail "$disk holds data, and is not a node's disk"
	printf '%s\n' label:gpt start=1MiB,size=512MiB,type=uefi,name=boot \
		size={2GiB,64MiB},name=system_0 size={2GiB,64MiB},name=system_0 name=state | sfdisk -q "$disk"
	# tec-agent formats the state partition only if both its ends are blank.
	read -r start size < <(extent 6)
	for at in "$start" $((start + size - (16 << 20))); do head -c 16M /dev/zero | put "$at"; done
	mformat -i "$esp" -F -T $((512 * 2048)) -h 64 -s 32 ::
	mmd -i "$esp" ::EFI{,/BOOT,/Linux} ::loader{,/keys,/keys/auto}
	[[ ! -d $system/keys ]] || mcopy -i "$esp" "$system"/keys/* ::loader/keys/auto/
fi

[[ $(name 2) != "system_$version" && $(name 4) != "system_$version" ]] || fail "$disk already has the version $version"
slot=$(for n in 2 4; do echo "$(name $n) $n"; done | sort -V | head -n 1 | cut -d' ' -f2)
old=$(name "$slot")
mdel -i "$esp" "::EFI/Linux/node_${old#system_}.efi" 2>/dev/null || true

# systemd finds the two partitions by UUIDs that are the halves of the root hash.
fill() {
	put "$(extent "$1" | cut -d' ' -f1)" <"$2"
	sfdisk -q --no-tell-kernel --part-uuid "$disk" "$1" "${3:0:8}-${3:8:4}-${3:12:4}-${3:16:4}-${3:20:12}"
}
fill "$slot" "$system/system.erofs" "${hash:0:32}"
fill $((slot + 1)) "$system/system.verity" "${hash:32}"
mcopy -o -i "$esp" "$system/image/usr/lib/systemd/boot/efi/systemd-bootx64.efi" ::EFI/BOOT/BOOTX64.EFI
mcopy -o -i "$esp" "$system/image/boot/EFI/Linux/node_$version.efi" ::EFI/Linux/
sfdisk -q --no-tell-kernel --part-label "$disk" "$slot" "system_$version"
