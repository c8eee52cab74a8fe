#!/bin/busybox sh
# PID 1 on the encrypted root.

echo "guest: data $(busybox cat /data)"
echo "guest: PCR 11 $(busybox cat /sys/class/tpm/tpm0/pcr-sha256/11)"
if [ -e /run/test/ask-again ]; then
	TEC_ROUNDS=1 /bin/tec-agent decrypt </token.jwe >/dev/null
	echo "guest: asking again exits $?"
fi
busybox poweroff -f
