#!/bin/sh
# dracut.sh ROOT VERSION: builds ROOT/initramfs-VERSION.img with ROOT's own dracut.
# It runs in user and mount namespaces of its own, so it needs no root.
set -eu
mount --rbind /dev "$1/dev"
mount --rbind /proc "$1/proc"
exec chroot "$1" /usr/bin/env -i PATH=/usr/sbin:/usr/bin /bin/sh -euc '
	ldconfig
	depmod "$1"
	dracut --no-hostonly --no-early-microcode --nostrip --compress "zstd -3 -q" \
		--add "network-legacy tec-agent tec-test ignition systemd-pcrphase" \
		--omit "clevis-pin-tang clevis-pin-tpm2 i18n ifcfg qemu-net kernel-modules-extra nvdimm terminfo" \
		--drivers "virtio_pci virtio_blk virtio_net" --filesystems ext4 \
		"/initramfs-$1.img" "$1"' sh "$2"
