#!/usr/bin/env bash
# Usage: worker.sh DIR KUBELET-FLAG...
# Runs a second kubelet beside node.sh's, with a containerd of its own and its files in DIR, until it is killed.
set -euo pipefail
[ -d /run/tec-sandbox ] || { echo "worker.sh runs only under sandbox.sh" >&2; exit 1; }
# As process 1 of its own namespaces, so that all it has started dies with it, as in a power cut.
[ $$ = 1 ] || exec unshare --mount --propagation slave --pid --fork --kill-child --mount-proc "$0" "$@"
dir=$1
shift
mount --make-rshared /
for private in /run/containerd /var/lib /var/log; do mount -n -t tmpfs tmpfs $private; done
rm -rf "$dir/containerd"
sed "s|^root = .*|root = \"$dir/containerd\"|" "$TEC_NODE_DIR/containerd.toml" >"$dir/containerd.toml"
cat "$TEC_NODE_DIR/kubelet.yaml" - >"$dir/kubelet.yaml" <<END
port: 10251
cgroupsPerQOS: false
enforceNodeAllocatable: []
serverTLSBootstrap: true
registerWithTaints: [{key: trusted-execution-clusters.io/unattested, effect: NoSchedule}]
END
ip addr replace 10.244.0.250/24 dev cni0
containerd --config "$dir/containerd.toml" >"$dir/containerd.log" 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
kubelet --config="$dir/kubelet.yaml" --node-ip=10.244.0.250 "$@"
