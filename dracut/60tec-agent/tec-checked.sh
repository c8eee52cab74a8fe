#!/bin/sh
# Checks again, now that every volume is open, and before a rotation changes their slots.
# tec-switch-root goes on only if this has left its file, which holds PCR 11 as it is now.

if tec-agent check-root "$NEWROOT"; then
	cat /sys/class/tpm/tpm0/pcr-sha256/11 >/etc/tec-agent-initrd/checked
else
	emergency_shell "The root, or an open volume, is not this node's."
fi
