#!/bin/sh
# The UKI's command line names the volume and the root by UUID, so they get those last.

if [ -e /run/test/stub ]; then
	udevadm settle
	disk=/dev/disk/by-id/virtio-root
	tec-agent enrol /run/test/stub && tec-agent open new=$disk &&
		tune2fs -U "$(cat /run/test/root-uuid)" /dev/mapper/new && cryptsetup close new &&
		cryptsetup luksUUID -q --uuid "$(cat /run/test/luks-uuid)" $disk || echo "guest: failed" >/dev/console
fi
