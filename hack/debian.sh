# Part of setup.sh: Debian's packages, unpacked under the cache and never installed.

# private_apt DIR [ARCH]: sets the options in $apt, which give apt package lists of its own
# and an empty system, so that it needs no root. Sets $kernels to two package names.
private_apt() {
	have apt-get || die "the boot files come from Debian's packages, and there is no apt-get; see TEC_BOOT_FILES in CONTRIBUTING.md"
	rm -rf "$1"
	mkdir -p "$1"/{lists/partial,apt/archives/partial,debs,out}
	apt=(-o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1/apt" -o Dir::State::status=/dev/null
		-o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" -o "APT::Architecture=${2:-amd64}" -o "APT::Architectures=${2:-amd64}")
	apt-get "${apt[@]}" -qq update >&2
	# The archive drops old kernels, so take the newest two that it has.
	mapfile -t kernels < <(apt-cache "${apt[@]}" pkgnames linux-image- |
		grep -E "^linux-image-[0-9][^-]*(-[0-9]+)?-cloud-${2:-amd64}\$" | grep -E '[0-9]\.[0-9]+\.[0-9]' |
		sort -V | tail -n 2)
	[ ${#kernels[@]} = 2 ] || die "apt offers no two Debian cloud kernels; see TEC_BOOT_FILES in CONTRIBUTING.md"
}

# The signed loaders and two kernels.
boot_files() {
	local dir=$cache/boot-files-1 work=$cache/boot-files.tmp apt kernels n=0 deb
	if [ -n "${TEC_BOOT_FILES:-}" ]; then echo "$TEC_BOOT_FILES"; return; fi
	if [ ! -d "$dir" ]; then
		say "downloading Debian's signed shim, GRUB and two kernels (60 MB)"
		private_apt "$work"
		(cd "$work/debs" && apt-get "${apt[@]}" -qq download shim-signed grub-efi-amd64-signed "${kernels[@]}" >&2)
		for deb in "$work"/debs/*.deb; do dpkg-deb -x "$deb" "$work/root"; done
		cp "$work/root/usr/lib/shim/shimx64.efi.signed" "$work/out/shimx64.efi"
		cp "$work/root/usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed" "$work/out/grubx64.efi"
		for deb in "${kernels[@]}"; do
			n=$((n + 1))
			cp "$work/root/boot/vmlinuz-${deb#linux-image-}" "$work/out/vmlinuz-$n"
		done
		mv "$work/out" "$dir"
		rm -rf "$work"
	fi
	echo "$dir"
}

# unpack_all DIR: unpacks what private_apt has downloaded into DIR/out.
unpack_all() {
	local work=$1 name deb
	for name in bin sbin lib lib64; do
		mkdir -p "$work/out/usr/$name"
		ln -s "usr/$name" "$work/out/$name"
	done
	for deb in "$work"/{apt/archives,debs}/*.deb; do
		dpkg-deb --fsys-tarfile "$deb" | tar -x -C "$work/out" --keep-directory-symlink --no-same-owner --no-same-permissions
	done
}

# A small system to run dracut in, with the loaders, and two kernels with their modules.
guest_root() {
	local dir=$cache/guest-root-2 work=$cache/guest-root.tmp apt kernels name
	if [ ! -d "$dir" ]; then
		say "downloading the guests' packages (150 MB)"
		private_apt "$work"
		apt-get "${apt[@]}" -qq install -y --download-only --no-install-recommends \
			base-files base-passwd bash dash coreutils findutils grep sed mawk gzip zstd libc-bin util-linux mount \
			procps netbase busybox-static systemd systemd-sysv dmsetup dracut-core dracut-network \
			clevis-systemd curl e2fsprogs tpm2-tools >&2
		# These would pull in what sets up a host's boot, and need none of it.
		(cd "$work/debs" && apt-get "${apt[@]}" -qq download \
			clevis-dracut shim-signed grub-efi-amd64-signed systemd-boot-efi "${kernels[@]}" >&2)
		unpack_all "$work"
		# As much as dracut needs of what the packages' scripts would have done.
		ln -s mawk "$work/out/usr/bin/awk"
		for name in passwd group; do cp "$work/out/usr/share/base-passwd/$name.master" "$work/out/etc/$name"; done
		mv "$work/out" "$dir"
		rm -rf "$work"
	fi
	echo "$dir"
}

# systemd-boot, a kernel, and the programs that tec-agent runs.
arm64_root() {
	local dir=$cache/arm64-root-1 work=$cache/arm64-root.tmp apt kernels
	if [ ! -d "$dir" ]; then
		say "downloading the arm64 guest's packages (40 MB)"
		private_apt "$work" arm64
		apt-get "${apt[@]}" -qq install -y --download-only --no-install-recommends busybox-static cryptsetup-bin e2fsprogs >&2
		(cd "$work/debs" && apt-get "${apt[@]}" -qq download systemd-boot-efi "${kernels[1]}" >&2)
		unpack_all "$work"
		depmod -b "$work/out" "${kernels[1]#linux-image-}"
		mv "$work/out" "$dir"
		rm -rf "$work"
	fi
	echo "$dir"
}
