// Package boot predicts what a boot measures into the TPM, from the files that
// it runs. It does no I/O of its own.
package boot

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Digest is a SHA-256 in lower-case hex.
type Digest = v1alpha1.Digest

// The two events that firmware measures into PCR 4 before the first program.
var (
	CallingEFIApplication = Sum([]byte("Calling EFI Application from Boot Option"))
	Separator             = Sum(make([]byte, 4))
)

// Sum hashes data.
func Sum(data []byte) Digest {
	return FromBytes(sha256.Sum256(data))
}

// FromBytes spells a raw digest in hex.
func FromBytes(raw [sha256.Size]byte) Digest {
	return Digest(hex.EncodeToString(raw[:]))
}

func digestOf(h hash.Hash) Digest {
	return Digest(hex.EncodeToString(h.Sum(nil)))
}

// ParseDigest reads 64 hex digits, in either case and with any space around them.
func ParseDigest(s string) (Digest, error) {
	raw, err := hex.DecodeString(strings.TrimSpace(s))
	if err != nil || len(raw) != sha256.Size {
		return "", fmt.Errorf("%.80q is not a SHA-256 digest of 64 hex digits", s)
	}
	return Digest(hex.EncodeToString(raw)), nil
}

// Replay gives the value of a register that starts at zero and is extended with
// each digest in turn.
func Replay(events ...Digest) Digest {
	var pcr [sha256.Size]byte
	for _, event := range events {
		// A digest is checked where it enters: by ParseDigest, or the CRD's pattern.
		input, _ := hex.AppendDecode(pcr[:], []byte(event))
		pcr = sha256.Sum256(input)
	}
	return FromBytes(pcr)
}

// Short abbreviates a digest for a message.
func Short(d Digest) string {
	return fmt.Sprintf("sha256:%.12s…", string(d))
}
