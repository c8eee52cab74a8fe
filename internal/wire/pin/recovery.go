package pin

import (
	"bytes"
	"crypto/hmac"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"

	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// RecoveryCopy is a disk key, encrypted to the administrators, that a node keeps in its LUKS header.
// Later releases must open it as it is.
type RecoveryCopy struct {
	// Path is the key's, as in a token.
	Path string `json:"path"`
	// Age is the key's resource as an age file.
	Age []byte `json:"age"`
	// MAC is under the disk key, and covers the rest and the recipients. Whoever has the disk can
	// write a header, and without this could make the agent believe that it has a good copy.
	MAC []byte `json:"mac"`
}

// NewRecoveryCopy encrypts the key at that path.
func NewRecoveryCopy(key kbs.DiskKey, path string, recipients []string) (RecoveryCopy, error) {
	parsed, err := age.ParseRecipients(bytes.NewReader(text.Pasted([]byte(strings.Join(recipients, "\n")))))
	if err != nil {
		return RecoveryCopy{}, fmt.Errorf("spec.recovery.recipients: %w", err)
	}
	sealed, err := age.EncryptReader(bytes.NewReader(key.Resource()), parsed...)
	if err != nil {
		return RecoveryCopy{}, fmt.Errorf("spec.recovery.recipients: %w", err)
	}
	c := RecoveryCopy{Path: path}
	c.Age, err = io.ReadAll(sealed)
	c.MAC = c.mac(key, recipients)
	return c, err
}

func (c RecoveryCopy) mac(key kbs.DiskKey, recipients []string) []byte {
	return key.Prove(kbs.RecoveryPurpose, fmt.Sprintf("%q %q", c.Path, recipients), c.Age).MAC
}

// IsFor reports whether NewRecoveryCopy made it of that key, for exactly those recipients.
func (c RecoveryCopy) IsFor(key kbs.DiskKey, recipients []string) bool {
	return hmac.Equal(c.MAC, c.mac(key, recipients))
}

// Open decrypts the key.
func (c RecoveryCopy) Open(identities []age.Identity) (kbs.DiskKey, error) {
	opened, err := age.Decrypt(bytes.NewReader(c.Age), identities...)
	if err != nil {
		return kbs.DiskKey{}, err
	}
	resource, err := io.ReadAll(opened)
	if err != nil {
		return kbs.DiskKey{}, err
	}
	return kbs.ParseDiskKey(resource)
}
