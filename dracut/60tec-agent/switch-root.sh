#!/bin/sh
# Ends the part of the boot in which the broker releases the key.
set -e

if [ ! -e /etc/tec-agent-initrd/checked ]; then
	echo "tec-agent: the root has not been checked" >&2
	exit 1
fi
# On a UKI boot systemd has just extended PCR 11 with "leave-initrd", and a second extension would
# break whatever is sealed to its predictions.
if [ "$(cat /etc/tec-agent-initrd/checked)" = "$(cat /sys/class/tpm/tpm0/pcr-sha256/11)" ]; then
	tec-agent leave-initrd
fi
rm -f /etc/tec-agent-initrd/passphrase-*
