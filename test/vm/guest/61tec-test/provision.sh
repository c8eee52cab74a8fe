#!/bin/bash
# What Ignition does with the config that it has fetched: format the disk under a throw-away key, have
# clevis bind it, remove that key. The root file system gets an init and the test's data.
set -euo pipefail
disk=/dev/disk/by-id/virtio-root
udevadm settle

config=$(</run/test/pin-config)

head -c 32 /dev/urandom | busybox base64 >/run/format.key
cryptsetup luksFormat -q --type luks2 --pbkdf pbkdf2 --pbkdf-force-iterations 1000 \
	--sector-size "$(</run/test/sector-size)" --luks2-keyslots-size 1M --key-file /run/format.key $disk
clevis luks bind -y -d $disk -k /run/format.key trustee "$config"
cryptsetup open --key-file /run/format.key $disk new
cryptsetup luksRemoveKey -q --key-file /run/format.key $disk

mke2fs -q -t ext4 -U "$(</run/test/root-uuid)" /dev/mapper/new
mount /dev/mapper/new /sysroot
mkdir -p /sysroot/{bin,sbin,etc,dev,proc,sys,run}
cp /usr/bin/{busybox,tec-agent} /sysroot/bin/
cp /usr/share/root-init /sysroot/sbin/init
cp /run/test/data /sysroot/data
echo ID=test >/sysroot/etc/os-release
cryptsetup token export --token-id 0 $disk | jose fmt -j- -Og jwe -o- | jose jwe fmt -i- -c >/sysroot/token.jwe
umount /sysroot
cryptsetup close new

# Last, because systemd starts to unlock the disk once it has the command line's UUID.
cryptsetup luksUUID -q --uuid "$(</run/test/luks-uuid)" $disk
busybox sync
echo "guest: provisioned"
