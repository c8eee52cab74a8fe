#!/bin/sh
# What a changed initramfs would do: add the approved kernel and initramfs to PCR 9, and to the log.

if [ -e /run/test/log-end ]; then
	for request in /run/test/extend-*; do
		{ cat "$request" >&3 && busybox dd bs=4096 count=1 <&3 >/dev/null 2>&1; } 3<>/dev/tpmrm0
	done
	log=/sys/kernel/security/tpm0/binary_bios_measurements
	cat $log /run/test/log-end >/run/test/log
	mount --bind /run/test/log $log
fi
