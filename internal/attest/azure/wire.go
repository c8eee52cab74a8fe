package azure

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// maxPart bounds each part of the evidence. The largest real one has 5 KiB.
const maxPart = 32 << 10

// parts are unverified evidence, of any version.
type parts struct {
	quote              kbs.TPMQuote
	hcl, vcek, tdQuote []byte
	promisesFresh      bool
}

// wireQuote is a quote whose byte strings are spelled as B.
type wireQuote[B ~[]byte] struct {
	Signature B   `json:"signature"`
	Message   B   `json:"message"`
	PCRs      []B `json:"pcrs"`
}

func (w wireQuote[B]) quote() kbs.TPMQuote {
	// The signature comes bare, and is always RSASSA with SHA-256.
	signature := binary.BigEndian.AppendUint16([]byte{0x00, 0x14, 0x00, 0x0b}, uint16(len(w.Signature))) //nolint:gosec // a longer one fails maxPart
	q := kbs.TPMQuote{Message: w.Message, Signature: append(signature, w.Signature...)}
	for _, value := range w.PCRs {
		q.PCRs = append(q.PCRs, hex.EncodeToString(value))
	}
	return q
}

// wireV0 has arrays of numbers. SNP and TDX name the same members differently.
type wireV0 struct {
	Quote  wireQuote[[]byte] `json:"quote"`
	Report []byte            `json:"report"`
	VCEK   string            `json:"vcek"`

	TPMQuote  wireQuote[[]byte] `json:"tpm_quote"`
	HCLReport []byte            `json:"hcl_report"`
	TDQuote   []byte            `json:"td_quote"`
}

// wireV1 is versions 1 and 2.
type wireV1 struct {
	TPMQuote  wireQuote[hexBytes] `json:"tpm_quote"`
	HCLReport urlBytes            `json:"hcl_report"`
	VCEK      urlBytes            `json:"vcek"`
	TDQuote   urlBytes            `json:"td_quote"`
}

type hexBytes []byte

func (b *hexBytes) UnmarshalText(s []byte) (err error) {
	*b, err = hex.AppendDecode(nil, s)
	return err
}

// urlBytes is base64url, padded or not.
type urlBytes []byte

func (b *urlBytes) UnmarshalText(s []byte) (err error) {
	*b, err = base64.RawURLEncoding.DecodeString(strings.TrimRight(string(s), "="))
	return err
}

func parseEvidence(kind v1alpha1.VMKind, raw []byte) (p parts, err error) {
	var head struct {
		Version uint32 `json:"version"`
	}
	switch err = json.Unmarshal(raw, &head); {
	case err != nil:
	case head.Version == 0:
		var w wireV0
		err = json.Unmarshal(raw, &w)
		if p = (parts{quote: w.TPMQuote.quote(), hcl: w.HCLReport, tdQuote: w.TDQuote}); kind == v1alpha1.AzureSNP {
			p = parts{quote: w.Quote.quote(), hcl: w.Report, vcek: []byte(w.VCEK)}
		}
	case head.Version <= 2:
		var w wireV1
		err = json.Unmarshal(raw, &w)
		p = parts{quote: w.TPMQuote.quote(), hcl: w.HCLReport, vcek: w.VCEK, tdQuote: w.TDQuote, promisesFresh: head.Version == 2}
	default:
		return parts{}, fmt.Errorf("the %s evidence is of version %d; only 0 to 2 are known", kind, head.Version)
	}
	if err != nil {
		return parts{}, fmt.Errorf("the %s evidence is not the expected JSON: %s", kind, text.Line(err.Error(), 200))
	}
	if max(len(p.hcl), len(p.vcek), len(p.tdQuote), len(p.quote.Signature)) > maxPart {
		return parts{}, errors.New("a part of the evidence exceeds the limit of 32 KiB")
	}
	return p, nil
}
