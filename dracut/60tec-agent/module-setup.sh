#!/bin/bash
# Puts tec-agent in the initramfs as the clevis pin "trustee". See docs/nodes.md.

check() {
	require_binaries tec-agent || return 1
	# Only on request, because it makes every boot wait for the network.
	return 255
}

# dracut-systemd runs the hooks. systemd mounts securityfs, where the event log is.
depends() {
	echo crypt network dracut-systemd
	[[ ${tec_agent_enrol-} ]] || echo clevis
}

installkernel() {
	hostonly='' instmods '=drivers/char/tpm'
	# For the files that GRUB has read. A kernel need not have them all.
	hostonly='' instmods vfat nls_cp437 nls_ascii nls_iso8859-1 nls_utf8 ext4 xfs btrfs
}

install() {
	local name
	inst_binary "$(find_binary tec-agent)" /usr/bin/tec-agent
	for name in clevis-encrypt-trustee clevis-decrypt-trustee; do
		ln -sfn tec-agent "$initdir/usr/bin/$name"
	done

	mkdir -p "$initdir/etc/cmdline.d"
	echo rd.neednet=1 >"$initdir/etc/cmdline.d/60-tec-agent.conf"

	# The opt-outs are files in the initramfs, so they are measured with it.
	mkdir -m 700 "$initdir/etc/tec-agent-initrd"
	[[ ${tec_agent_data_volumes-} != yes ]] || : >"$initdir/etc/tec-agent-initrd/data-volumes"
	[[ ${tec_agent_allow_shell-} != yes ]] || : >"$initdir/etc/tec-agent-initrd/allow-shell"

	ln -s /dev/console "$initdir/etc/tec-agent-initrd/console"
	inst_hook initqueue/settled 90 "$moddir/tec-waiting.sh"
	if [[ ${tec_agent_enrol-} ]]; then
		echo "$tec_agent_enrol" >"$initdir/etc/tec-agent-initrd/volumes"
		inst_script "$moddir/enrol.sh" /usr/bin/tec-enrol
		inst_simple "$moddir/tec-enrol.service" "$systemdsystemunitdir/tec-enrol.service"
		$SYSTEMCTL -q --root "$initdir" add-requires initrd-root-fs.target tec-enrol.service
		inst_multiple -o mkfs.ext4 mkfs.xfs mkfs.btrfs /etc/mke2fs.conf
	fi
	# See switch-root.sh.
	case $($SYSTEMCTL --version) in "systemd 259"* | "systemd 26"[01]*) : >"$initdir/etc/tec-agent-initrd/nvpcr-anchor" ;; esac

	inst_multiple basename blkid cat cryptsetup dmsetup ip ln mkdir modprobe readlink rm sleep
	inst_simple "$moddir/tec-root.service" "$systemdsystemunitdir/tec-root.service"
	$SYSTEMCTL -q --root "$initdir" add-requires initrd-root-fs.target tec-root.service
	inst_simple "$moddir/switch-root.conf" "$systemdsystemunitdir/initrd-switch-root.service.d/tec-agent.conf"
	inst_script "$moddir/switch-root.sh" /usr/bin/tec-switch-root
	inst_hook pre-pivot 00 "$moddir/tec-checked.sh"
	inst_hook pre-pivot 10 "$moddir/tec-rotate.sh"

	# First, because another module's hook may open a shell of its own.
	inst_hook emergency 00 "$moddir/tec-emergency.sh"
	if [[ ${tec_agent_allow_shell-} != yes ]]; then
		inst_hook shutdown-emergency 00 "$moddir/tec-emergency.sh"
		$SYSTEMCTL -q --root "$initdir" mask debug-shell.service
	fi
}
