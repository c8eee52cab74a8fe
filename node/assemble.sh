#!/bin/bash
# Runs inside the new system, and leaves what install.sh needs in /tmp/system.
set -euo pipefail
kernel=$(basename /usr/lib/modules/*)
out=/tmp/system
quietly() { "$@" >/tmp/said 2>&1 || { cat /tmp/said >&2 && false; }; }
mkdir -p $out/image/{boot/EFI/Linux,usr/lib/systemd/boot/efi}

# The root is read-only, so whatever must be written goes to the state volume.
printf 'IMAGE_ID=node\nIMAGE_VERSION=%s\n' "$VERSION" >>/usr/lib/os-release
rm -rf /etc/hostname /etc/cni /opt
: >/etc/machine-id
ln -s /var/lib/kubernetes /etc/kubernetes
ln -s /var/lib/cni-config /etc/cni
ln -s /var/opt /opt
ln -sf /run/systemd/resolve/resolv.conf /etc/resolv.conf
systemctl -q enable systemd-networkd containerd kubelet tec-heartbeat node-status
# After any of these, a quote would name software that no longer runs.
systemctl -q mask {kexec,soft-reboot,hibernate,hybrid-sleep,suspend-then-hibernate}.target systemd-{kexec,soft-reboot}.service
systemctl -q mask {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all}.timer e2scrub_reap.service

quietly dracut --no-hostonly --nostrip /tmp/initrd "$kernel"
# /var/tmp stays, empty: a service that starts before the state volume is mounted puts its own there.
mkfs.erofs --quiet --all-root -x-1 -zlz4 --exclude-regex='^(tmp|var/tmp|boot|dev|proc|run)/.|^var/[^t]' $out/system.erofs /
veritysetup format --root-hash-file=$out/roothash $out/system.erofs $out/system.verity >/dev/null

arguments=(
	"roothash=$(<$out/roothash)" systemd.verity_root_options=panic-on-corruption rootfstype=erofs ro
	# Nothing that is not measured may add a file system or a setting.
	systemd.gpt_auto=no systemd.import_credentials=no
	lockdown=integrity nohibernate sysctl.kernel.kexec_load_disabled=1
	# The usual 90 seconds can be too few for a large or busy machine to find its disks.
	systemd.default_device_timeout_sec=600
	systemd.machine_id=firmware panic=60 quiet console=tty0 console=ttyS0
)
quietly ukify build --linux "/boot/vmlinuz-$kernel" --uname "$kernel" --initrd /tmp/initrd --cmdline "${arguments[*]}" --output /tmp/uki
sign() { quietly sbsign --key /tmp/db.key --cert /tmp/db.crt --output "$out/image/$2" "$1"; }
sign /tmp/uki "boot/EFI/Linux/node_$VERSION.efi"
sign /usr/lib/systemd/boot/efi/systemd-bootx64.efi usr/lib/systemd/boot/efi/systemd-bootx64.efi
echo "$VERSION" >$out/version
