#!/bin/bash
# The test's part of the initramfs. It takes no part in unlocking the disk.

check() { return 255; }

installkernel() {
	hostonly='' instmods qemu_fw_cfg
}

install() {
	inst_multiple busybox basename sort tail head tune2fs /etc/mke2fs.conf
	mkdir -p "$initdir/etc/security"
	echo 'dictcheck = 0' >"$initdir/etc/security/pwquality.conf" # pwmake has no dictionary here
	# On a busy host, an emulated guest can take more than the usual 90 seconds to find its disks.
	mkdir -p "$initdir/etc/systemd/system.conf.d"
	printf '[Manager]\nDefaultDeviceTimeoutSec=600\nDefaultTimeoutStartSec=600\n' >"$initdir/etc/systemd/system.conf.d/slow.conf"
	inst_script "$moddir/ask-again.sh" /usr/bin/ask-again
	inst_simple "$moddir/root-init.sh" /usr/share/root-init
	inst_hook cmdline 90 "$moddir/settings.sh"
	inst_hook cmdline 91 "$moddir/disguise.sh"
	inst_hook pre-pivot 05 "$moddir/populate.sh"
	inst_hook cleanup 90 "$moddir/lose-tpm.sh"
	inst_hook initqueue/online 90 "$moddir/first-boot.sh"
	inst_hook pre-mount 90 "$moddir/break.sh"
}
