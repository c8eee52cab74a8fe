#!/bin/sh

if [ -e /run/test/pin-config ]; then
	provision >/dev/console 2>&1 || echo "guest: failed" >/dev/console
	busybox poweroff -f
fi
