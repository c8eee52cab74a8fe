#!/usr/bin/env bash
# Usage: run.sh [TEST FLAG...]
# Makes a release archive, and runs the suite on it. With REGISTRY set, that is on
# the cluster in KUBECONFIG. Otherwise it is on a node of its own.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "$here/../.."
export CGO_ENABLED=0 PATH=$PATH:/usr/sbin:/sbin
die() { echo "test-cluster: $*" >&2; exit 1; }

parts=$(hack/setup.sh && hack/setup.sh cluster)
if [ -n "${REGISTRY:-}" ]; then
	[ -n "${KUBECONFIG:-}" ] || die "REGISTRY needs KUBECONFIG too: name the cluster to install on"
	KUBECONFIG=$(realpath "$KUBECONFIG")
else
	other="or use another cluster: make test-cluster KUBECONFIG=FILE REGISTRY=HOST:PORT"
	[ "$(id -u)" = 0 ] || die "a node of its own needs root; $other"
	[ -d /sys/fs/cgroup/memory ] || die "a node of its own needs cgroup v1; $other"
	parts+=$'\n'$(hack/setup.sh node)
fi

work=$(mktemp -d -t tec-cluster.XXXX)
finish() {
	local status=$?
	if [ $status != 0 ] && [ -d "$work/log" ]; then
		rm -rf dist/cluster-logs && mkdir -p dist && cp -r "$work/log" dist/cluster-logs
		echo "test-cluster: the node's logs are in dist/cluster-logs" >&2
	fi
	rm -rf "$work"
}
trap finish EXIT
mkdir "$work/bin"
while IFS='=' read -r name path; do
	if [ "$name" = BOOT_FILES ]; then boot_files=$path; else ln -s "$path" "$work/bin/"; fi
done <<<"$parts"

# Without the release's flags, which would share nothing with Go's build cache.
make -s dist DIST="$work/dist" ARCHES="${ARCHES:-$(go env GOARCH)}" RELEASE_FLAGS= >/dev/null
go test -c -tags cluster -ldflags '-s -w' -o "$work/bin/cluster.test" ./test/cluster
export PATH=$work/bin:$PATH
# The suite runs hack/setup.sh again, where the cache may be read-only.
suite=(env TEC_DIST="$work/dist" TEC_CACHE="$work/cache" TEC_BOOT_FILES="$boot_files"
	cluster.test -test.v -test.timeout 40m "$@")

if [ -n "${REGISTRY:-}" ]; then
	"${suite[@]}"
else
	go build -ldflags '-s -w' -o "$work/bin/" ./test/cluster/registry
	"$here/sandbox.sh" "$work" "$here/node.sh" "${suite[@]}"
fi
