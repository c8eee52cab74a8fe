#!/bin/bash
# Puts tec-agent in the initramfs as the clevis pin "trustee". See docs/nodes.md.

check() {
	require_binaries tec-agent || return 1
	# Only on request, because it makes every boot wait for the network.
	return 255
}

# dracut-systemd runs the hooks. systemd mounts securityfs, where the event log is.
depends() {
	echo clevis network dracut-systemd
}

installkernel() {
	hostonly='' instmods '=drivers/char/tpm'
}

install() {
	local name
	inst_binary "$(find_binary tec-agent)" /usr/bin/tec-agent
	for name in clevis-encrypt-trustee clevis-decrypt-trustee; do
		ln -sfn tec-agent "$initdir/usr/bin/$name"
	done

	mkdir -p "$initdir/etc/cmdline.d"
	echo rd.neednet=1 >"$initdir/etc/cmdline.d/60-tec-agent.conf"
	inst_simple "$moddir/askpass.conf" "$systemdsystemunitdir/clevis-luks-askpass.service.d/tec-agent.conf"

	inst_multiple blkid cat cp cryptsetup modprobe
	inst_simple "$moddir/pcrphase.conf" "$systemdsystemunitdir/systemd-pcrphase-initrd.service.d/tec-agent.conf"
	inst_script "$moddir/leave-initrd.sh" /usr/bin/tec-leave-initrd
	# First, because another module's hook may open a shell of its own.
	inst_hook emergency 00 "$moddir/tec-emergency.sh"
	inst_hook pre-pivot 10 "$moddir/tec-rotate.sh"
	inst_hook cleanup 99 "$moddir/tec-pivot.sh"
}
