package kbs

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// RotationPath is our addition to the protocol. A key's resource path follows it. A GET
// asks which key the node should use, and a POST confirms that it does. Both need an
// attested session that could fetch that key.
const RotationPath = BasePath + "/rotation/"

// VolumePath is ours too, and has the same form. A POST reports a VolumeReport.
const VolumePath = BasePath + "/volume/"

// VolumeReport names the volume that the initramfs has found under the key.
type VolumeReport struct {
	// Identity is what it has extended PCR 15 with, in hex.
	Identity string `json:"identity"`
}

// Retired is the kind of Problem, with the status 410, for a key that a rotation has replaced,
// or has staged and lost.
const Retired ProblemKind = "KeyRetired"

// KeyPath is where a Machine's key of some generation is served.
func KeyPath(machineID string, generation int32) string {
	if generation == 0 {
		return ResourcePath(machineID)
	}
	return fmt.Sprintf("%s-%d", ResourcePath(machineID), generation)
}

// ParseKeyPath undoes KeyPath.
func ParseKeyPath(path string) (machineID string, generation int32, ok bool) {
	parts := strings.Split(path, "/")
	if len(parts) != 3 {
		return "", 0, false
	}
	if n, err := strconv.ParseInt(strings.TrimPrefix(parts[2], "root-"), 10, 32); err == nil && n > 0 {
		generation = int32(n)
	}
	return parts[1], generation, path == KeyPath(parts[1], generation)
}

// Proven is a message whose sender shows that it holds a disk key. Without TLS, nothing
// else keeps someone on the path from giving a node a key of their own, or from confirming
// a key in its name.
type Proven struct {
	Body json.RawMessage `json:"body"`
	MAC  []byte          `json:"mac"`
}

// Purpose keeps a proof from being used for anything else.
type Purpose string

// The purposes.
const (
	PlanPurpose       Purpose = "tec rotation plan"
	ConfirmPurpose    Purpose = "tec rotation confirmed"
	VolumePurpose     Purpose = "tec volume identity"
	RecoveryPurpose   Purpose = "tec recovery copy"
	successionPurpose Purpose = "tec key succession"
)

// Prove binds a body to this key and to one session.
func (k DiskKey) Prove(purpose Purpose, nonce string, body json.RawMessage) Proven {
	derive := hmac.New(sha256.New, k.Bytes())
	derive.Write([]byte(purpose))
	mac := hmac.New(sha256.New, derive.Sum(nil))
	mac.Write(fmt.Appendf(nil, "%d:%s%s", len(nonce), nonce, body))
	return Proven{body, mac.Sum(nil)}
}

// Proves reports whether Prove made the message.
func (k DiskKey) Proves(purpose Purpose, nonce string, p Proven) bool {
	return hmac.Equal(p.MAC, k.Prove(purpose, nonce, p.Body).MAC)
}

// Succession is this key's word that it replaces the one with that checksum.
func (k DiskKey) Succession(checksum string) []byte {
	return k.Prove(successionPurpose, checksum, nil).MAC
}
