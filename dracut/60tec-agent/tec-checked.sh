#!/bin/sh
# Opens the node's further volumes, since no key is released later. Then it checks again, before a rotation
# changes their slots. tec-switch-root goes on only if this has left its file, which holds PCR 11 as it is now.

for tec_device in $(blkid -c /dev/null -t TYPE=crypto_LUKS -o device); do
	tec_label=$(blkid -c /dev/null -s LABEL -o value "$tec_device")
	for tec_holder in "/sys/class/block/$(basename "$(readlink -f "$tec_device")")"/holders/*; do
		[ ! -e "$tec_holder" ] || tec_label=
	done
	case $tec_label in luks-*) tec-agent open "${tec_label#luks-}=$tec_device" 2>&1 | vinfo ;; esac
done
unset tec_device tec_label tec_holder

if tec-agent measure-root "$NEWROOT"; then
	cat /sys/class/tpm/tpm0/pcr-sha256/11 >/etc/tec-agent-initrd/checked
else
	emergency_shell "The root, or an open volume, is not this node's."
fi
