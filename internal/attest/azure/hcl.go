package azure

import (
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/text"
)

// Offsets in the report of the paravisor, or host compatibility layer.
const (
	hclHardware   = 32
	hclTrailer    = 1216
	hclReportType = 1224
	hclHashType   = 1228
	hclClaimsSize = 1232
	hclClaims     = 1236
)

var hclReportTypes = map[v1alpha1.VMKind]uint32{v1alpha1.AzureSNP: 2, v1alpha1.AzureTDX: 4}

// hclReport proves nothing until a hardware report is shown to cover its digest.
type hclReport struct {
	hardware []byte
	// digest is the hash of the claims, which name the vTPM's key.
	digest [sha256.Size]byte
	// ak is the vTPM's attestation key, as a DER SubjectPublicKeyInfo.
	ak       []byte
	userData []byte
}

type hclKey struct {
	ID   string   `json:"kid"`
	Type string   `json:"kty"`
	N    urlBytes `json:"n"`
	E    urlBytes `json:"e"`
}

func parseHCL(kind v1alpha1.VMKind, b []byte) (hclReport, error) {
	if len(b) < hclClaims || string(b[:4]) != "HCLA" {
		return hclReport{}, errors.New("the evidence has no whole HCL report")
	}
	field := func(at int) uint32 { return binary.LittleEndian.Uint32(b[at:]) }
	switch {
	case field(hclReportType) != hclReportTypes[kind]:
		return hclReport{}, fmt.Errorf("the HCL report is of type %d, which is not that of %s", field(hclReportType), kind)
	case field(hclHashType) != 1:
		return hclReport{}, fmt.Errorf("the HCL report uses hash type %d; only 1, SHA-256, is known", field(hclHashType))
	case int64(field(hclClaimsSize)) > int64(len(b)-hclClaims):
		return hclReport{}, errors.New("the HCL report's claims run past its end")
	}
	raw := b[hclClaims:][:field(hclClaimsSize)]
	var claims struct {
		Keys     []hclKey `json:"keys"`
		UserData hexBytes `json:"user-data"`
	}
	if err := json.Unmarshal(raw, &claims); err != nil {
		return hclReport{}, fmt.Errorf("the HCL report's claims are not the expected JSON: %s", text.Line(err.Error(), 200))
	}
	keys := slices.DeleteFunc(claims.Keys, func(k hclKey) bool { return k.ID != "HCLAkPub" })
	if len(keys) != 1 || keys[0].Type != "RSA" || len(keys[0].E) > 3 {
		return hclReport{}, errors.New("the HCL report does not name exactly one RSA key HCLAkPub")
	}
	key := &rsa.PublicKey{N: new(big.Int).SetBytes(keys[0].N), E: int(new(big.Int).SetBytes(keys[0].E).Int64())}
	ak, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return hclReport{}, fmt.Errorf("the HCL report's key HCLAkPub: %w", err)
	}
	return hclReport{hardware: b[hclHardware:hclTrailer], digest: sha256.Sum256(raw), ak: ak, userData: claims.UserData}, nil
}
