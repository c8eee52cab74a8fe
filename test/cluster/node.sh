#!/usr/bin/env bash
# Usage: sandbox.sh WORKDIR node.sh COMMAND...
# Starts a cluster of one node and a registry, and runs COMMAND with KUBECONFIG and
# REGISTRY set. The cluster is dual-stack if the kernel allows.
set -euo pipefail
# The kubelet here is open to anyone, and rewrites the firewall and host-wide settings.
[ -d /run/tec-sandbox ] || { echo "node.sh runs only under sandbox.sh" >&2; exit 1; }
work=$PWD
export TEC_NODE_DIR=$work KUBECONFIG=$work/kubeconfig REGISTRY=127.0.0.1:5000
mkdir -p log net.d certs.d/$REGISTRY

start() { "$@" >"log/$1.log" 2>&1 & }
await() {
	local what=$1 end=$((SECONDS + 300))
	shift
	until "$@" >log/await.log 2>&1; do
		((SECONDS < end)) || { echo "node.sh: gave up waiting for $what: $(cat log/await.log)" >&2; exit 1; }
		sleep 1
	done
}

# The daemons listen on loopback. Pods reach the API server and DNS through DNAT.
addresses=10.244.0.1 pods=10.244.0.0/24 services=10.96.0.0/24
ip link add cni0 address 02:00:00:00:00:01 type bridge
ip addr add 10.244.0.1/24 dev cni0
ip link set cni0 up
ip route add $services dev cni0
sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.route_localnet=1 net.bridge.bridge-nf-call-iptables=1
for chain in PREROUTING OUTPUT; do
	iptables -t nat -A $chain -p tcp -d 10.96.0.1 --dport 443 -j DNAT --to 127.0.0.1:6443
done
iptables -t nat -A PREROUTING -p udp -d 10.244.0.1 --dport 53 -j DNAT --to 127.0.0.1:53
ranges='[{"subnet": "10.244.0.0/24"}]'
if ip6tables -t nat -L >/dev/null 2>&1 && ip addr add fd00:244::1/64 dev cni0 nodad 2>/dev/null; then
	addresses+=,fd00:244::1 pods+=,fd00:244::/64 services+=,fd00:96::/112 ranges+=', [{"subnet": "fd00:244::/64"}]'
	sysctl -qw net.ipv6.conf.all.forwarding=1 net.bridge.bridge-nf-call-ip6tables=1
fi

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test \
	-addext subjectAltName=IP:127.0.0.1,IP:10.96.0.1,DNS:kubernetes.default.svc -keyout tls.key -out tls.crt 2>/dev/null
openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
install -m 600 /dev/stdin kubeconfig <<END
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $work/tls.crt}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
current-context: test
END
cat >net.d/10-bridge.conflist <<END
{"cniVersion": "1.0.0", "name": "test", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [$ranges], "routes": [{"dst": "10.96.0.0/24"}]}}]}
END
echo "server = \"http://$REGISTRY\"" >certs.d/$REGISTRY/hosts.toml
# The settings about OOM scores and conntrack sizes leave the host's alone.
cat >containerd.toml <<END
version = 3
root = "$work/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
[plugins."io.containerd.cri.v1.images"]
  snapshotter = "overlayfs"
  pinned_images.sandbox = "$REGISTRY/pause:latest"
  registry.config_path = "$work/certs.d"
[plugins."io.containerd.cri.v1.runtime"]
  restrict_oom_score_adj = true
  cni = {bin_dirs = ["/usr/lib/cni"], conf_dir = "$work/net.d"}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
healthzPort: 0
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
volumePluginDir: $work/volume-plugins
resolvConf: ""
clusterDNS: [10.244.0.1]
clusterDomain: cluster.local
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
featureGates: {ImageVolume: true}
END
cat >Corefile <<END
cluster.local:53 {
  bind 127.0.0.1
  kubernetes cluster.local {
    kubeconfig $work/kubeconfig test
  }
}
END

start registry $REGISTRY
start containerd --config containerd.toml
start etcd --data-dir /var/lib/etcd --listen-client-urls http://127.0.0.1:2379 \
	--advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
	--endpoint-reconciler-type=none --service-cluster-ip-range=$services \
	--tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv --authorization-mode=Node,RBAC \
	--client-ca-file=tls.crt --enable-bootstrap-token-auth --enable-admission-plugins=NodeRestriction \
	--service-account-issuer=https://kubernetes.default.svc \
	--service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
	--kubelet-preferred-address-types=Hostname --feature-gates=ImageVolume=true
await "the API server" kubectl get --raw /readyz
# Kubelets' certificates are brief, so that a test sees them renewed, and outlasts them.
start kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --root-ca-file=tls.crt \
	--controllers=garbagecollector,namespace,serviceaccount,deployment,replicaset,job,endpointslice,disruption,root-ca-cert-publisher,nodelifecycle,csrapproving,csrsigning \
	--cluster-signing-cert-file=tls.crt --cluster-signing-key-file=tls.key --cluster-signing-duration=40s
start kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
start kubelet --config=kubelet.yaml --kubeconfig=kubeconfig --node-ip=$addresses
await "the node" kubectl wait --for=condition=Ready node/localhost --timeout=10s
start kube-proxy --kubeconfig=kubeconfig --proxy-mode=iptables --cluster-cidr=$pods \
	--conntrack-max-per-core=0 --oom-score-adj=0 --healthz-bind-address=127.0.0.1:10256
start coredns -conf Corefile
await "the pause image" grep -q ready log/registry.log
await "kube-proxy" iptables -t nat -S KUBE-NODEPORTS
await "CoreDNS" grep -q CoreDNS- log/coredns.log
"$@"
