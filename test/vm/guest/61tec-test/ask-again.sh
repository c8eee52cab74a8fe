#!/bin/sh
# For typing into the emergency shell: asks for the disk's key, and prints only the outcome.

disk=/dev/disk/by-id/virtio-root
token=$(cryptsetup luksDump $disk | sed -n 's/^ *\([0-9]*\): clevis$/\1/p') # a rotation changes it
cryptsetup token export --token-id "$token" $disk | jose fmt -j- -Og jwe -o- |
	jose jwe fmt -i- -c | TEC_ROUNDS=1 clevis decrypt >/dev/null
echo "guest: asking again exits $?"
