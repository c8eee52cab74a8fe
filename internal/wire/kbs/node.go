package kbs

import "crypto/sha256"

// NodePath is our addition to the protocol, for a node that has left its initramfs. A POST answers a challenge
// with an AttestRequest whose additional evidence is a NodeRequest, so that the quote covers that. It starts no session.
const NodePath = BasePath + "/node"

// Limits on a NodeRequest.
const (
	MaxCSR          = 2 << 10
	MaxVolumeEvents = 64
)

// NodeRequest is a heartbeat or, with a CSR, a request to join.
type NodeRequest struct {
	// Machine is the id in the path of the node's disk key.
	Machine string `json:"machine"`
	// VolumeEvents are the digests that PCR 15 has been extended with, in hex.
	VolumeEvents []string `json:"volume_events"`
	// CSR is DER, for a kubelet's client certificate.
	CSR []byte `json:"csr,omitempty"`
}

// NodeAnswer is given to a node that passes.
type NodeAnswer struct {
	// HeartbeatSeconds is how soon it is to attest again.
	HeartbeatSeconds int `json:"heartbeat_seconds"`
	// Node is its name in the cluster, once it has one.
	Node string `json:"node,omitempty"`
	// APIServer is a URL, and CA is PEM.
	APIServer string `json:"api_server,omitempty"`
	CA        string `json:"ca,omitempty"`
	// Certificate is PEM, and answers a CSR. It lasts ValidSeconds more, whatever the node's clock says.
	Certificate  string `json:"certificate,omitempty"`
	ValidSeconds int    `json:"valid_seconds,omitempty"`
}

// A kubelet's certificate has this organization, and this before its Node's name as the common name.
const (
	NodesGroup     = "system:nodes"
	NodeUserPrefix = "system:node:"
)

// NoVolume goes into PCR 15 when the initramfs vouches for no root. It takes the place of a volume's identity, so that a
// root of someone else's cannot put the node's there first, and it voids one that systemd has put there.
var NoVolume = sha256.Sum256([]byte("tec-agent: no volume"))
