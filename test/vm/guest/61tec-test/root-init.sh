#!/bin/busybox sh
# PID 1 on the encrypted root.

echo "guest: data $(busybox cat /data) on" $(busybox sort /sys/block/dm-*/dm/name)
for pcr in 11 15; do echo "guest: PCR $pcr $(busybox cat /sys/class/tpm/tpm0/pcr-sha256/$pcr)"; done
if [ -e /run/test/ask-again ]; then
	TEC_ROUNDS=1 /bin/tec-agent decrypt </token.jwe >/dev/null
	echo "guest: asking again exits $?"
fi
busybox poweroff -f
