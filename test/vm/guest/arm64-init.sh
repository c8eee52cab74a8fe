#!/bin/busybox sh
# The whole of the arm64 guest: it enrols if it must, and counts its boots on its volume.
set -e
/bin/busybox --install -s /bin
export PATH=/usr/sbin:/usr/bin DM_DISABLE_UDEV=1
mkdir -p /proc /sys /dev /tmp /run/cryptsetup /sysroot /etc/tec-agent-initrd
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t securityfs security /sys/kernel/security
for module in /modules/*; do insmod "$module" || true; done
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up

tec-agent enrol /enrol.ign
tec-agent open root=/dev/vdb
mount /dev/mapper/root /sysroot
tec-agent measure-root /sysroot
tec-agent rotate /dev/vdb
echo >>/sysroot/boots
sync
echo "guest: boot $(wc -l </sysroot/boots)"
echo "guest: PCR 15 $(cat /sys/class/tpm/tpm0/pcr-sha256/15)"
poweroff -f
