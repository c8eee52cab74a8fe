package pin

import (
	"crypto/x509"
	"encoding/pem"

	"github.com/tecoperator/tec-operator/internal/text"
)

// Certificates keeps the valid certificates of a PEM bundle, and drops all else. A
// bundle goes to nodes, so a private key that was saved in it must not.
func Certificates(bundle []byte) (clean []byte) {
	for block, rest := pem.Decode(text.Pasted(bundle)); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			clean = append(clean, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes})...)
		}
	}
	return clean
}
