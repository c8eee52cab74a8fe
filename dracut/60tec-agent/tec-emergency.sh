#!/bin/sh
# A shell would have an approved boot's measurements, and any volume that is open. This does not
# return unless the image was built for debugging, and the boot can no longer get its key.

# An emergency can come before udev has loaded the driver, which a shell could then load.
[ -e /dev/tpmrm0 ] || modprobe -qa tpm_crb tpm_tis

if ! tec-agent leave-initrd || [ ! -e /etc/tec-agent-initrd/allow-shell ]; then
	case $(getarg rd.emergency) in
	halt) tec_action=halt ;;
	poweroff) tec_action=poweroff ;;
	*) tec_action=reboot ;;
	esac
	echo "tec-agent: the boot has stopped, and this image offers no shell; $tec_action in a minute" >/dev/console
	while :; do
		sleep 60
		systemctl --force --force "$tec_action"
	done
fi
