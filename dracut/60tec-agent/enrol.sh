#!/bin/sh
# Opens the volumes of tec_agent_enrol, and first enrols those that are blank. It never gives up.

read -r volumes </etc/tec-agent-initrd/volumes
for volume in $volumes; do
	device=${volume#*=}
	udevadm wait --timeout=60 "${device%,*}"
	set -- "$@" --volume "$volume"
done
# shellcheck disable=SC2086 # one volume a word
until tec-agent enrol "$@" && tec-agent open $volumes; do sleep 5; done
