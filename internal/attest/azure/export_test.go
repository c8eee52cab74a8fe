package azure

import (
	"encoding/hex"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Parts gives the byte strings of some evidence.
func Parts(kind v1alpha1.VMKind, raw []byte) (signature, message, pcrs, hcl, vcek, tdQuote []byte, err error) {
	p, err := parseEvidence(kind, raw)
	if err != nil {
		return
	}
	pcrs, err = hex.DecodeString(strings.Join(p.quote.PCRs, ""))
	return p.quote.Signature[6:], p.quote.Message, pcrs, p.hcl, p.vcek, p.tdQuote, err
}
