#!/bin/sh
# On a UKI boot, systemd extends PCR 11 with "leave-initrd" when it stops this unit, and a second
# extension would break whatever is sealed to its predictions. But the unit is also active when it
# found no TPM support and did nothing, so look at whether it moved the register when it started.

if ! systemctl -q is-active systemd-pcrphase-initrd.service ||
	[ ! -s /run/tec-agent-pcr11 ] ||
	[ "$(cat /run/tec-agent-pcr11)" = "$(cat /sys/class/tpm/tpm0/pcr-sha256/11)" ]; then
	tec-leave-initrd
fi
