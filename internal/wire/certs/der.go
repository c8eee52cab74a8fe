// Package certs reads X.509 certificates as TPMs store them, and as people save them. It verifies nothing.
//
// It adds to crypto/x509 and encoding/pem, because the one refuses certificates that makers have
// issued and cannot issue again, and the other passes over a damaged block without a word.
package certs

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"fmt"

	"golang.org/x/crypto/cryptobyte"
	tag "golang.org/x/crypto/cryptobyte/asn1"
)

// maxStored is the limit on a certificate from a TPM.
const maxStored = 4096

var oidRSAOAEP = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 1, 7}

// Parse reads one certificate. Its Raw fields are as they were signed, so that its chain verifies.
// Its SerialNumber is nil.
func Parse(der []byte) (*x509.Certificate, error) {
	mended, signed := withPlainSerial(der)
	certificate, err := x509.ParseCertificate(mended)
	if err != nil {
		return nil, err
	}
	certificate.Raw, certificate.RawTBSCertificate, certificate.SerialNumber = der, signed, nil
	if certificate.PublicKey == nil {
		readOAEPKey(certificate)
	}
	return certificate, nil
}

// withPlainSerial is for the quirk "padded serial": some makers write a serial number of a fixed width,
// which may start with a needless zero or look negative. Nothing of ours reads the number, so the
// parser is given another. signed is the part of the original that the signature covers.
func withPlainSerial(der []byte) (mended, signed []byte) {
	var outer, tbs, fields, version cryptobyte.String
	input, versionTag := cryptobyte.String(der), tag.Tag(0).Constructed().ContextSpecific()
	if !input.ReadASN1(&outer, tag.SEQUENCE) || !input.Empty() || !outer.ReadASN1Element(&tbs, tag.SEQUENCE) {
		return der, nil // crypto/x509 says what is wrong with it
	}
	if signed = tbs; !tbs.ReadASN1(&fields, tag.SEQUENCE) ||
		(fields.PeekASN1Tag(versionTag) && !fields.ReadASN1Element(&version, versionTag)) || !fields.SkipASN1(tag.INTEGER) {
		return der, signed
	}
	var b cryptobyte.Builder
	b.AddASN1(tag.SEQUENCE, func(b *cryptobyte.Builder) {
		b.AddASN1(tag.SEQUENCE, func(b *cryptobyte.Builder) {
			b.AddBytes(version)
			b.AddASN1Int64(1)
			b.AddBytes(fields)
		})
		b.AddBytes(outer)
	})
	return b.BytesOrPanic(), signed // it fails only past 4 GiB
}

// readOAEPKey is for the quirk "OAEP key": makers that began with TPM 1.2 name an RSA key by its padding.
func readOAEPKey(certificate *x509.Certificate) {
	var info struct {
		Algorithm struct{ ID asn1.ObjectIdentifier }
		Key       asn1.BitString
	}
	if _, err := asn1.Unmarshal(certificate.RawSubjectPublicKeyInfo, &info); err != nil || !info.Algorithm.ID.Equal(oidRSAOAEP) {
		return
	} else if key, err := x509.ParsePKCS1PublicKey(info.Key.Bytes); err == nil {
		certificate.PublicKey, certificate.PublicKeyAlgorithm = key, x509.RSA
	}
}

// Next takes a certificate off the front of a TPM's memory, and gives nil if there is only padding. Makers pad each
// to the size of its index, and some put TPM 1.2's TCG_PCCLIENT_STORED_CERT header before it.
// An error reads on from the certificate's name.
func Next(stored []byte) (_ *x509.Certificate, rest []byte, err error) {
	for len(stored) > 0 && (stored[0] == 0 || stored[0] == 0xff) {
		stored = stored[1:]
	}
	if len(stored) == 0 {
		return nil, nil, nil
	} else if len(stored) > 5 && bytes.HasPrefix(stored, []byte{0x10, 0x01}) {
		stored = bytes.TrimPrefix(stored[5:], []byte{0x10, 0x02})
	}
	var raw asn1.RawValue
	if rest, err = asn1.Unmarshal(stored, &raw); err != nil {
		return nil, nil, fmt.Errorf("is truncated, or is not DER: it has %d bytes", len(stored))
	} else if len(raw.FullBytes) > maxStored {
		return nil, nil, fmt.Errorf("exceeds the limit of %d bytes", maxStored)
	}
	certificate, err := Parse(raw.FullBytes)
	if err != nil {
		return nil, nil, fmt.Errorf("does not parse: %w", err)
	}
	return certificate, rest, nil
}
