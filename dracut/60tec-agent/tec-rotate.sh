#!/bin/sh
# Takes up a staged disk key, which only the initramfs can fetch, stores the recovery copy, and reports the volume.
# It never fails the boot.

tec_volumes=$(blkid -c /dev/null -t TYPE=crypto_LUKS -o device | while read -r device; do
	cryptsetup isLuks --type luks2 "$device" && echo "$device"
done)
if [ -n "$tec_volumes" ]; then
	# shellcheck disable=SC2086 # one device a word
	tec-agent rotate $tec_volumes 2>&1 | vinfo
fi
unset tec_volumes
