package kbs

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
)

// DiskKey is the AES-256 key that protects a node's LUKS passphrase.
type DiskKey struct {
	// A function, so that no way of printing a DiskKey, or anything that holds one,
	// shows the key.
	raw func() string
}

// diskKeyResource is the stock pin's format. The pin uses the 32 characters as
// they stand, with no base64 decoding.
type diskKeyResource struct {
	Type string `json:"key_type"`
	Key  string `json:"key"`
}

// NewDiskKey draws a key with 192 bits of entropy, all that 32 characters of
// base64 can hold.
func NewDiskKey() DiskKey {
	random := make([]byte, 24)
	_, _ = rand.Read(random) // it never fails
	return diskKey(base64.StdEncoding.EncodeToString(random))
}

func diskKey(raw string) DiskKey { return DiskKey{func() string { return raw }} }

// ParseDiskKey reads the resource. Its error never quotes the input.
func ParseDiskKey(resource []byte) (DiskKey, error) {
	var r diskKeyResource
	if json.Unmarshal(resource, &r) != nil || r.Type != "oct" || len(r.Key) != 32 {
		return DiskKey{}, errors.New(`it is not JSON with "key_type": "oct" and a "key" of 32 bytes`)
	}
	return diskKey(r.Key), nil
}

// Bytes is the AES key.
func (k DiskKey) Bytes() []byte { return []byte(k.raw()) }

// Resource is the key as it is stored and served.
func (k DiskKey) Resource() []byte {
	resource, _ := json.Marshal(diskKeyResource{Type: "oct", Key: k.raw()}) //nolint:errchkjson // two strings
	return resource
}

// Checksum tells this key from any other, and is safe to show. It is "" for the zero key.
func (k DiskKey) Checksum() string {
	if k.raw == nil {
		return ""
	}
	sum := sha256.Sum256([]byte("tec disk key checksum\x00" + k.raw()))
	return hex.EncodeToString(sum[:16])
}
