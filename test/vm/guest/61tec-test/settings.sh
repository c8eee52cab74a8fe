#!/bin/sh
# The test's settings come through QEMU's fw_cfg, which no PCR covers.

modprobe qemu_fw_cfg
mkdir -p /run/test
for setting in /sys/firmware/qemu_fw_cfg/by_name/opt/test/*; do
	[ ! -e "$setting" ] || cat "$setting/raw" >"/run/test/${setting##*/}"
done
