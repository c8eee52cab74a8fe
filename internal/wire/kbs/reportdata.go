package kbs

import (
	"crypto"
	_ "crypto/sha256" // for crypto.Hash.New
	_ "crypto/sha512" // for crypto.Hash.New
	"encoding/json"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// DefaultHash is used unless the challenge selects another.
const DefaultHash = crypto.SHA384

// Hash is the hash that the challenge asks for.
func (c Challenge) Hash() (crypto.Hash, error) {
	var params struct {
		Selected string `json:"selected-hash-algorithm"`
	}
	_ = json.Unmarshal(c.ExtraParams, &params) // it may be any JSON value
	switch strings.ToLower(params.Selected) {
	case "":
		return DefaultHash, nil
	case "sha256":
		return crypto.SHA256, nil
	case "sha384":
		return crypto.SHA384, nil
	case "sha512":
		return crypto.SHA512, nil
	}
	return 0, fmt.Errorf("the broker selected the hash %.20q, which we did not offer", params.Selected)
}

// ReportData is the digest that binds a quote to a challenge and a session key:
// the hash of the RFC 8785 form of the three.
func ReportData(hash crypto.Hash, data RuntimeData, additionalEvidence string) []byte {
	// Strings always encode. One that is not UTF-8 cannot come out of a request's JSON.
	covered, _ := json.Marshal(struct {
		Additional string `json:"additional-evidence"`
		RuntimeData
	}{additionalEvidence, data})
	_ = (*jsontext.Value)(&covered).Canonicalize()
	h := hash.New()
	h.Write(covered)
	return h.Sum(nil)
}

// Fit cuts a digest to size, or pads it with zeros.
func Fit(digest []byte, size int) []byte {
	fitted := make([]byte, size)
	copy(fitted, digest)
	return fitted
}
