#!/bin/sh
# For typing into the emergency shell: asks for the disk's key, and prints only the outcome.

cryptsetup token export --token-id 0 /dev/disk/by-id/virtio-root | jose fmt -j- -Og jwe -o- |
	jose jwe fmt -i- -c | TEC_ROUNDS=1 clevis decrypt >/dev/null
echo "guest: asking again exits $?"
