# Part of setup.sh: what 'make test-cluster' needs.

# conda_tool NAME: conda-forge's, for the version is then known; else the one on PATH.
conda_tool() {
	if conda_forge "$cache/conda-cluster-1" kubernetes-client=1.34 kubernetes-helm=4 coredns; then
		echo "$cache/conda-cluster-1/bin/$1"
	else
		given "$1" || die "$1 is missing, and conda-forge cannot be used from here; put it on PATH"
	fi
}

# tools/kubernetes pins the control plane's modules alone, so these are never built.
node_program() {
	given "$1" && return
	conda_forge "$cache/conda-kubernetes" kubernetes-server=1.34 ||
		die "$1 is missing, and conda-forge cannot be used from here; put it on PATH"
	echo "$cache/conda-kubernetes/bin/$1"
}

# Debian's package would also start a Prometheus server, so it is only unpacked.
find_promtool() {
	local dir=$cache/promtool-1 work=$cache/promtool.tmp apt kernels
	given promtool && return
	if [ ! -d "$dir" ]; then
		have apt-get || die "promtool is missing, and there is no apt-get; put it on PATH"
		say "downloading Debian's promtool"
		private_apt "$work"
		(cd "$work/debs" && apt-get "${apt[@]}" -qq download prometheus >&2)
		dpkg-deb -x "$work"/debs/*.deb "$work/root"
		cp "$work/root/usr/bin/promtool" "$work/out/"
		mv "$work/out" "$dir"
		rm -rf "$work"
	fi
	echo "$dir/promtool"
}

# Image volumes need containerd 2, which Debian 12 lacks.
containerd_part() {
	GOFLAGS="$(go env GOFLAGS) -tags=no_btrfs,no_devmapper,no_zfs,no_tracing" \
		built containerd "$1" "github.com/containerd/containerd/v2/cmd/$1" "a few minutes"
}

cluster_clients() {
	report HELM conda_tool helm
	report KUBECTL conda_tool kubectl
	report PROMTOOL find_promtool
}

cluster_node() {
	local name
	system_packages runc:runc iptables:iptables ip:iproute2 sysctl:procps openssl:openssl unshare:util-linux \
		/usr/lib/cni/bridge:containernetworking-plugins
	for name in kubelet kube-proxy kube-scheduler; do report "$name" node_program "$name"; done
	report COREDNS conda_tool coredns
	report CONTAINERD containerd_part containerd
	report CONTAINERD_SHIM containerd_part containerd-shim-runc-v2
}
