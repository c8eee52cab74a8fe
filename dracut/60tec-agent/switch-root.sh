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

# systemd 259 to 261 would save the secret of its NvPCRs to the boot partition as a credential. The stub
# measures that, so the next boot would be refused. With no NvPCR there is no such secret.
if [ -e /etc/tec-agent-initrd/nvpcr-anchor ]; then
	mkdir -p /run/nvpcr /run/systemd/system
	for file in /sysroot/usr/lib/nvpcr/*.nvpcr; do ln -sf /dev/null "/run/nvpcr/${file##*/}"; done
	for unit in tpm2-setup pcrproduct; do ln -sf /dev/null "/run/systemd/system/systemd-$unit.service"; done
fi
