#!/bin/sh
# Ends the part of the boot in which the broker releases the key. It never fails the boot.

# An emergency can come before udev has loaded the driver, which a shell could then load.
[ -e /dev/tpmrm0 ] || modprobe -qa tpm_crb tpm_tis

tec-agent leave-initrd ||
	echo "tec-agent: PCR 11 was not extended, so this boot can still ask for its disk key" >&2
exit 0
