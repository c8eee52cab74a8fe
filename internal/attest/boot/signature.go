package boot

import (
	"bytes"
	"crypto/x509"
	"encoding/binary"
	"encoding/hex"
	"slices"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
)

// authority is one entry of a list of trusted signers.
type authority struct {
	listEntry
	// event is what PCR 7 gets when the entry vouches for a program, and id names it.
	event Digest
	id    string
}

// authorities reads a variable that holds signature lists.
func authorities(lists []byte, vendor guid, name, id string) ([]authority, error) {
	entries, err := parseLists(lists)
	out := make([]authority, len(entries))
	for i, entry := range entries {
		out[i] = authority{entry, variableEvent(vendor, name, entry.whole), id}
	}
	return out, err
}

// vouching finds the entry that a verifier would pick for a program: the first that
// fits, signature by signature. It goes by names and key identifiers and verifies
// nothing, since a wrong guess is only a wrong prediction.
func vouching(trusted []authority, program *PE) *authority {
	for _, chain := range signerChains(program.signatures) {
		for i, a := range trusted {
			if a.kind != x509GUID {
				continue
			}
			ca, err := x509.ParseCertificate(a.data())
			if err == nil && slices.ContainsFunc(chain, func(c *x509.Certificate) bool { return c.Equal(ca) || issued(ca, c) }) {
				return &trusted[i]
			}
		}
	}
	for i, a := range trusted {
		if a.kind == sha256GUID && hex.EncodeToString(a.data()) == string(program.Authenticode) {
			return &trusted[i]
		}
	}
	return nil
}

func issued(ca, c *x509.Certificate) bool {
	return bytes.Equal(c.RawIssuer, ca.RawSubject) &&
		(len(c.AuthorityKeyId) == 0 || len(ca.SubjectKeyId) == 0 || bytes.Equal(c.AuthorityKeyId, ca.SubjectKeyId))
}

// signerChains lists the certificates of each WIN_CERTIFICATE in a table.
func signerChains(table []byte) (chains [][]*x509.Certificate) {
	const header = 8
	for len(table) >= header {
		size := int64(binary.LittleEndian.Uint32(table))
		if size < header || size > int64(len(table)) {
			break
		}
		chains = append(chains, signedDataCertificates(table[header:size]))
		table = table[min((size+7)&^7, int64(len(table))):]
	}
	return chains
}

// signedDataCertificates gives those that parse of a PKCS #7 SignedData's certificates.
func signedDataCertificates(der cryptobyte.String) (certificates []*x509.Certificate) {
	first := asn1.Tag(0).Constructed().ContextSpecific()
	var info, content, signed, set, one cryptobyte.String
	if !der.ReadASN1(&info, asn1.SEQUENCE) || !info.SkipASN1(asn1.OBJECT_IDENTIFIER) || !info.ReadASN1(&content, first) ||
		!content.ReadASN1(&signed, asn1.SEQUENCE) || !signed.SkipASN1(asn1.INTEGER) || !signed.SkipASN1(asn1.SET) ||
		!signed.SkipASN1(asn1.SEQUENCE) || !signed.ReadASN1(&set, first) {
		return nil
	}
	for set.ReadASN1Element(&one, asn1.SEQUENCE) {
		if certificate, err := x509.ParseCertificate(one); err == nil {
			certificates = append(certificates, certificate)
		}
	}
	return certificates
}
