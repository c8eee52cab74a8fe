#!/usr/bin/env bash
# build.sh OUT AGENT KUBELET: builds the reference node into the directory OUT. See docs/reference-node.md.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
out=$(realpath -m "$1") agent=$2 kubelet=$3
export VERSION=${VERSION:-$(date -u +%Y%m%d%H%M%S)}
[[ $VERSION =~ ^[0-9][0-9.]{0,19}$ ]] || { echo "VERSION must be up to 20 digits and dots" >&2; exit 2; }
suite=${SUITE:-trixie}
packages="${KERNEL:-linux-image-cloud-amd64} dracut dracut-network systemd-sysv systemd-cryptsetup systemd-resolved systemd-timesyncd
	dbus cryptsetup-bin dmsetup e2fsprogs iproute2 iptables ca-certificates containerd containernetworking-plugins zstd
	systemd-boot-efi systemd-ukify sbsigntool erofs-utils ${PACKAGES:-}"
mkdir -p "$out"
if [[ -e $out/disk.raw ]] && ! cmp -s -i 4737M:0 -n 1M "$out/disk.raw" /dev/zero; then
	echo "$out/disk.raw has booted, and a build would destroy its state volume; move it away first" >&2
	exit 1
fi

keys=${KEYS:-$out/keys}
if [[ -z ${KEYS:-} && ! -e $keys/db.auth ]]; then
	echo "Making Secure Boot keys for a trial in $keys." >&2
	install -d -m 700 "$keys"
	openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj "/CN=tec-operator trial" -keyout "$keys/db.key" -out "$keys/db.crt" 2>/dev/null
	openssl x509 -in "$keys/db.crt" -outform DER -out "$keys/db.der"
	sbsiglist --owner "$(cat /proc/sys/kernel/random/uuid)" --type x509 --output "$keys/db.esl" "$keys/db.der"
	for name in PK KEK db; do
		sbvarsign --key "$keys/db.key" --cert "$keys/db.crt" --output "$keys/$name.auth" \
			--attr NON_VOLATILE,RUNTIME_ACCESS,BOOTSERVICE_ACCESS,TIME_BASED_AUTHENTICATED_WRITE_ACCESS $name "$keys/db.esl"
	done
fi
[[ -r $keys/db.key && -r $keys/db.crt ]] || { echo "KEYS must be a directory with db.key and db.crt" >&2; exit 2; }

# Debian's part is kept for the day, so that a later build has its security updates.
cache=${TEC_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tec-operator}/node
debian=$cache/$(date -u +%F)-$suite-$(sha256sum <<<"$packages" | cut -c1-12).tar
if [[ ! -e $debian ]]; then
	echo "Installing Debian $suite; this takes a few minutes." >&2
	mkdir -p "$cache"
	find "$cache" -type f -mtime +0 -delete
	INITRD=No mmdebstrap --quiet --variant=minbase --format=tar --include="$(xargs <<<"$packages")" \
		--dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' "$suite" "$debian.$$"
	mv "$debian.$$" "$debian"
fi

root=$(mktemp -d "$out/root.XXXXXX")
trap 'rm -rf "$root"' EXIT
tar -x -p -f "$debian" -C "$root" --no-same-owner --exclude='./dev/*'
cp -r "$here/files/." ${FILES:+"$FILES/."} "$root/"
cp -r "$here/../dracut/60tec-agent" "$root/usr/lib/dracut/modules.d/"
install "$agent" "$root/usr/bin/tec-agent"
install "$kubelet" "$root/usr/bin/kubelet"
install -D -t "$root/tmp" "$here/assemble.sh" "$keys"/db.{key,crt}

# Namespaces of its own take the place of root and of a container.
unshare --map-root-user --mount sh -euc 'mount --rbind /dev "$1/dev"; mount --rbind /proc "$1/proc"
	exec chroot "$1" env -i PATH=/usr/sbin:/usr/bin VERSION="$VERSION" /tmp/assemble.sh' sh "$root"
rm -rf "$out/system" "$out/disk.raw"
mv "$root/tmp/system" "$out/system"
for name in "$keys"/{PK,KEK,db}.auth; do [[ ! -e $name ]] || install -D -t "$out/system/keys" "$name"; done
"$here/install.sh" "$out/system" "$out/disk.raw"
