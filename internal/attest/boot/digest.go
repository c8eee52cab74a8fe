// Package boot predicts what a boot measures into the TPM, from the files that
// it runs. It does no I/O of its own.
package boot

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash"
	"strings"
	"unicode/utf16"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Digest is a SHA-256 in lower-case hex.
type Digest = v1alpha1.Digest

// Events that mark a stage of the boot, and stand for no code.
var (
	CallingEFIApplication = Sum([]byte("Calling EFI Application from Boot Option"))
	ReturningFromEFI      = Sum([]byte("Returning from EFI Application from Boot Option"))
	Separator             = Sum(make([]byte, 4))
	// OSSeparator is what newer versions of systemd add to the firmware's registers
	// early in the initramfs. It is not in the firmware's log.
	OSSeparator = Sum([]byte("os-separator"))
)

// Zero is the value of a register that nothing has extended.
var Zero = Replay()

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

// ParseDigest reads 64 hex digits, in either case, with any space around them and
// with or without "sha256:" or "0x".
func ParseDigest(s string) (Digest, error) {
	digits := strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(s), "sha256:"), "0x")
	raw, err := hex.DecodeString(digits)
	if err != nil || len(raw) != sha256.Size {
		return "", fmt.Errorf("%.80q is not a SHA-256 digest of 64 hex digits", s)
	}
	return Digest(hex.EncodeToString(raw)), nil
}

// Register is a PCR's value. The zero value is one that nothing has extended.
type Register [sha256.Size]byte

// RegisterAt is a register that has the given value.
func RegisterAt(value Digest) (r Register) {
	// A digest is checked where it enters: by ParseDigest, or the CRD's pattern.
	_, _ = hex.Decode(r[:], []byte(value[:min(len(value), 2*len(r))]))
	return r
}

// Extend gives the register after each digest in turn.
func (r Register) Extend(events ...Digest) Register {
	var input [2 * sha256.Size]byte
	for _, event := range events {
		raw := RegisterAt(event)
		copy(input[copy(input[:], r[:]):], raw[:])
		r = sha256.Sum256(input[:])
	}
	return r
}

// Gives reports whether a quote of the register may show this value: its own, or
// that after systemd's separator.
func (r Register) Gives(value Digest) bool {
	seen := RegisterAt(value)
	return r == seen || r.Extend(OSSeparator) == seen
}

// Replayed is a register that starts at zero and is extended with each digest.
func Replayed(events ...Digest) Register { return Register{}.Extend(events...) }

// Replay is its value in hex.
func Replay(events ...Digest) Digest { return FromBytes(Replayed(events...)) }

// UTF16 encodes text as EFI does, with no terminator.
func UTF16(text string) []byte {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = binary.LittleEndian.AppendUint16(out, unit)
	}
	return out
}

// LoadOptions is the digest of a command line that one EFI program hands to the next.
func LoadOptions(text string) Digest { return Sum(UTF16(text + "\x00")) }

// Short abbreviates a digest for a message.
func Short(d Digest) string {
	return fmt.Sprintf("sha256:%.12s…", string(d))
}
