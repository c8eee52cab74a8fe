#!/bin/sh
# Gives a new root its programs.

if [ -e /run/test/stub ] || getargbool 0 ignition.firstboot; then
	mount -o remount,rw /sysroot
	for dir in bin sbin etc dev proc sys run; do mkdir -p /sysroot/$dir; done
	cp /usr/bin/busybox /usr/bin/tec-agent /sysroot/bin/
	cp /usr/share/root-init /sysroot/sbin/init
	[ ! -e /run/test/data ] || cp /run/test/data /sysroot/data
	echo ID=test >/sysroot/etc/os-release
	cryptsetup token export --token-id 0 /dev/disk/by-id/virtio-root | jose fmt -j- -Og jwe -o- | jose jwe fmt -i- -c >/sysroot/token.jwe
	busybox sync
fi
