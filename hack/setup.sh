#!/usr/bin/env bash
# Finds or installs the real parts that the tests and the demo run on, and
# prints NAME=PATH for each. Progress goes to stderr. It is quick once done.
#
#   setup.sh          control plane, system packages and boot files
#   setup.sh s3       SeaweedFS, which make test needs as well
#   setup.sh cosign   cosign, which make test needs too
#   setup.sh vm       QEMU and the guests' packages, which make test-vm needs as well
#   setup.sh arm64    the same for its arm64 guest
#   setup.sh image    what builds and boots the reference node; prints the kubelet's path
#   setup.sh cluster  Helm, kubectl and promtool, for make test-cluster
#   setup.sh node     the kubelet, containerd and the rest of its node
#   setup.sh bench    skopeo and umoci, which make bench compares with
#   setup.sh lint     golangci-lint
#
# Everything but the system packages is kept under TEC_CACHE.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
cache=${TEC_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tec-operator}
export PATH=$PATH:/usr/sbin:/sbin CGO_ENABLED=0
mkdir -p "$cache"

# Test packages run side by side, and each asks.
exec 9>"$cache/lock"
flock 9

say() { echo "setup: $*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }

. "$root/hack/debian.sh"
. "$root/hack/cluster.sh"

# system_packages COMMAND:PACKAGE...
system_packages() {
	local missing=() pair sudo=()
	for pair in "$@"; do
		have "${pair%%:*}" || [ -e "${pair%%:*}" ] || missing+=("${pair#*:}")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	[ "$(id -u)" = 0 ] || sudo=(sudo -n)
	if ! have apt-get || ! "${sudo[@]}" true 2>/dev/null; then
		die "these packages are missing, and cannot be installed from here: ${missing[*]}
       On Debian: sudo apt-get install --no-install-recommends ${missing[*]}"
	fi
	say "installing ${missing[*]}"
	"${sudo[@]}" apt-get -qq update >&2
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# conda_forge DIR SPEC...: fails if there is no conda, or it lacks a package.
conda_forge() {
	local dir=$1 conda
	shift
	[ ! -e "$dir/.done" ] || return 0
	conda=$(command -v micromamba || command -v conda) || return 1
	say "installing $* from conda-forge"
	rm -rf "$dir"
	"$conda" create -y -q -p "$dir" --override-channels -c conda-forge "$@" >&2 || return 1
	touch "$dir/.done"
}

# given NAME: a binary that the user supplies.
given() {
	if [ -x "${KUBEBUILDER_ASSETS:-/nonexistent}/$1" ]; then
		echo "$KUBEBUILDER_ASSETS/$1"
	else
		command -v "$1"
	fi
}

# built MODULE NAME PACKAGE HOW_LONG [LDFLAGS]: builds once for each go.sum.
built() {
	local out
	out=$cache/$1-$(sha256sum "$root/tools/$1/go.sum" | cut -c1-12)/$2
	if [ ! -x "$out" ]; then
		say "building $2 from Go modules; this happens once and takes $4"
		go build -C "$root/tools/$1" -ldflags "-s -w ${5:-}" -o "$out.tmp" "$3" >&2 || return 1
		mv "$out.tmp" "$out"
	fi
	echo "$out"
}

kubernetes() {
	local version minor pkg=k8s.io/component-base/version
	given "$1" && return
	if conda_forge "$cache/conda-kubernetes" kubernetes-server=1.34; then
		echo "$cache/conda-kubernetes/bin/$1"
		return
	fi
	version=$(go list -C "$root/tools/kubernetes" -m -f '{{.Version}}' k8s.io/kubernetes)
	minor=$(cut -d. -f2 <<<"$version")
	built kubernetes "$1" "k8s.io/kubernetes/cmd/$1" "about 15 minutes on two cores for both servers" \
		"-X $pkg.gitVersion=$version -X $pkg.gitMajor=1 -X $pkg.gitMinor=$minor"
}

# report NAME COMMAND...: unlike a substitution inside echo, this stops on failure.
report() {
	local name=$1 path
	shift
	path=$("$@")
	echo "$name=$path"
}
shopt -s inherit_errexit

find_etcd() { given etcd || built etcd etcd go.etcd.io/etcd/server/v3 "a minute or two"; }

seaweedfs() {
	local dir=$cache/conda-seaweedfs-4.18
	given weed && return
	conda_forge "$dir" seaweedfs=4.18 ||
		die "the tests of backups need an S3 server: install micromamba or conda, or put SeaweedFS's weed on PATH"
	echo "$dir/bin/weed"
}

find_cosign() {
	local dir=$cache/conda-cosign-3.0.4
	given cosign && return
	conda_forge "$dir" cosign=3.0.4 || die "the tests of signatures need cosign 3: install micromamba or conda, or put it on PATH"
	echo "$dir/bin/cosign"
}

golangci_lint() {
	local version=2.12.2
	if conda_forge "$cache/conda-lint-$version" "golangci-lint=$version"; then
		echo "$cache/conda-lint-$version/bin/golangci-lint"
		return
	fi
	if [ ! -x "$cache/lint-$version/golangci-lint" ]; then
		say "building golangci-lint; this happens once and takes a few minutes"
		GOBIN=$cache/lint-$version go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version" >&2
	fi
	echo "$cache/lint-$version/golangci-lint"
}

qemu=(qemu-system-x86_64:qemu-system-x86 /usr/share/OVMF/OVMF_CODE_4M.secboot.fd:ovmf swtpm:swtpm mcopy:mtools
	openssl:openssl sbsign:sbsigntool unshare:util-linux)

# The guests have this machine's release of Debian, so they can run what is linked here.
find_ignition() {
	local distro=github.com/coreos/ignition/v2/internal
	CGO_ENABLED=1 built ignition ignition $distro "a few minutes" "-X $distro/distro.selinuxRelabel=false -X $distro/version.Raw=2.26.0"
}

case ${1:-} in
lint)
	golangci_lint
	;;
s3)
	report WEED seaweedfs
	;;
cosign)
	report COSIGN find_cosign
	;;
vm)
	system_packages "${qemu[@]}" swtpm_setup:swtpm-tools mkfs.vfat:dosfstools objcopy:binutils gcc:gcc /usr/include/blkid/blkid.h:libblkid-dev
	report GUEST_ROOT guest_root
	report IGNITION find_ignition
	;;
arm64)
	system_packages qemu-system-aarch64:qemu-system-arm /usr/share/AAVMF/AAVMF_CODE.snakeoil.fd:qemu-efi-aarch64 depmod:kmod \
		aarch64-linux-gnu-objcopy:binutils-aarch64-linux-gnu
	report ARM64_ROOT arm64_root
	;;
image)
	system_packages "${qemu[@]}" mmdebstrap:mmdebstrap newuidmap:uidmap sfdisk:fdisk socat:socat
	[ -z "${KUBELET:-}" ] || { echo "$KUBELET"; exit; }
	node_program kubelet
	;;
bench)
	system_packages skopeo:skopeo umoci:umoci
	;;
cluster)
	cluster_clients
	;;
node)
	cluster_node
	;;
'')
	system_packages swtpm:swtpm swtpm_setup:swtpm-tools certtool:gnutls-bin \
		cryptsetup:cryptsetup-bin clevis:clevis clevis-luks-bind:clevis-luks jose:jose kubectl:kubernetes-client
	report ETCD find_etcd
	report KUBE_APISERVER kubernetes kube-apiserver
	report KUBE_CONTROLLER_MANAGER kubernetes kube-controller-manager
	report BOOT_FILES boot_files
	;;
*)
	die "usage: setup.sh [s3|cosign|vm|arm64|image|cluster|node|bench|lint]"
	;;
esac
