package kbs

import (
	"crypto"
	_ "crypto/sha256" // for crypto.Hash.New
	_ "crypto/sha512" // for crypto.Hash.New
	"encoding/json"
	"fmt"
	"strings"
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
	k := data.Key
	members := [][2]string{{"alg", k.Alg}, {"crv", k.Curve}, {"kty", k.Type}, {"x", k.X}, {"y", k.Y}}
	if k.Type == keyTypeRSA {
		members = [][2]string{{"alg", k.Alg}, {"e", k.E}, {"kty", k.Type}, {"n", k.N}}
	}
	b := appendString(append(make([]byte, 0, 512), `{"additional-evidence":`...), additionalEvidence)
	b = appendString(append(b, `,"nonce":`...), data.Nonce)
	b = append(b, `,"tee-pubkey":{`...)
	for i, member := range members {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendString(append(appendString(b, member[0]), ':'), member[1])
	}
	h := hash.New()
	h.Write(append(b, "}}"...))
	return h.Sum(nil)
}

// appendString quotes as RFC 8785 does. encoding/json escapes more than that.
func appendString(b []byte, s string) []byte {
	b = append(b, '"')
	for _, c := range []byte(s) {
		if c >= ' ' && c != '"' && c != '\\' {
			b = append(b, c)
		} else if i := strings.IndexByte("\"\\\b\f\n\r\t", c); i >= 0 {
			b = append(b, '\\', `"\bfnrt`[i])
		} else {
			b = fmt.Appendf(b, `\u%04x`, c)
		}
	}
	return append(b, '"')
}

// Fit cuts a digest to size, or pads it with zeros.
func Fit(digest []byte, size int) []byte {
	fitted := make([]byte, size)
	copy(fitted, digest)
	return fitted
}
