package tpm

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"encoding/hex"
	"slices"

	"github.com/google/go-tpm/tpm2"
)

// The indexes of the TCG EK Credential Profile, section 2.2.1. In the low range, a certificate is followed by its key's
// nonce and template. In the high range it is at an even index, for any kind of key, and its template is at the next.
const (
	lowRSA, lowECC        tpm2.TPMHandle = 0x01c00002, 0x01c0000a
	firstHigh, lastHigh   tpm2.TPMHandle = 0x01c00012, 0x01c07eff
	firstChain, lastChain tpm2.TPMHandle = 0x01c00100, 0x01c001ff
)

// policyB is that of the profile's high-range templates, for each name algorithm.
var policyB = map[tpm2.TPMAlgID]string{
	tpm2.TPMAlgSHA256: "ca3d0a99a2b93906f7a3342414efcfb3a385d44cd1fd459089d19b5071c0b7a0",
	tpm2.TPMAlgSHA384: "b26e7d28d11a50bc53d882bcf5fd3a1a074148bb35d3b4e4cb1c0ad9bde419cacb47ba09699646150f9fc000f3f80e12",
	tpm2.TPMAlgSHA512: "b8221ca69e8550a4914de3faa6a18c072cc01208073a928d5d66d59ef79e49a429c41a6b269571d57edb25fbdb1838425608b413cd616a5f6db5b6071af99bea",
}

// defaultTemplates are the profile's for a key of that kind and size: L-1, L-2, and H-1 to H-7 without SM2.
func defaultTemplates(public crypto.PublicKey) (low, high []tpm2.TPMTPublic) {
	var size int
	switch public := public.(type) {
	case *rsa.PublicKey:
		size = public.N.BitLen()
	case *ecdsa.PublicKey:
		size = public.Params().BitSize
	}
	one := func(template tpm2.TPMTPublic) []tpm2.TPMTPublic { return []tpm2.TPMTPublic{template} }
	switch size {
	case 2048:
		return one(tpm2.RSAEKTemplate), one(highTemplate(tpm2.TPMAlgSHA256, 128, 2048, 0))
	case 3072:
		return nil, one(highTemplate(tpm2.TPMAlgSHA384, 256, 3072, 0))
	case 4096:
		return nil, one(highTemplate(tpm2.TPMAlgSHA384, 256, 4096, 0))
	case 256:
		return one(tpm2.ECCEKTemplate), one(highTemplate(tpm2.TPMAlgSHA256, 128, 0, tpm2.TPMECCNistP256))
	case 384:
		return nil, one(highTemplate(tpm2.TPMAlgSHA384, 256, 0, tpm2.TPMECCNistP384))
	case 521:
		return nil, one(highTemplate(tpm2.TPMAlgSHA512, 256, 0, tpm2.TPMECCNistP521))
	}
	return nil, nil
}

// highTemplate is of an RSA key of that size, or else of a key on that curve.
func highTemplate(hash tpm2.TPMAlgID, aesBits, rsaBits tpm2.TPMKeyBits, curve tpm2.TPMECCCurve) tpm2.TPMTPublic {
	policy, _ := hex.DecodeString(policyB[hash])
	symmetric := tpm2.TPMTSymDefObject{
		Algorithm: tpm2.TPMAlgAES, KeyBits: tpm2.NewTPMUSymKeyBits(tpm2.TPMAlgAES, aesBits), Mode: tpm2.NewTPMUSymMode(tpm2.TPMAlgAES, tpm2.TPMAlgCFB),
	}
	template := tpm2.TPMTPublic{
		Type: tpm2.TPMAlgRSA, NameAlg: hash, ObjectAttributes: tpm2.RSAEKTemplate.ObjectAttributes, AuthPolicy: tpm2.TPM2BDigest{Buffer: policy},
		Parameters: tpm2.NewTPMUPublicParms(tpm2.TPMAlgRSA, &tpm2.TPMSRSAParms{Symmetric: symmetric, KeyBits: rsaBits}),
	}
	if template.ObjectAttributes.UserWithAuth = true; rsaBits == 0 {
		template.Type, template.Parameters = tpm2.TPMAlgECC, tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{Symmetric: symmetric, CurveID: curve})
	}
	return template
}

// templates gives those that the key of the certificate at that index may come from, the likeliest first.
// The certificate tells which is right, so a template or a nonce that cannot be read is passed over.
func (t *TPM) templates(index tpm2.TPMHandle, certified crypto.PublicKey) []tpm2.TPMTPublic {
	low, high := defaultTemplates(certified)
	if index >= firstHigh {
		return slices.Concat(t.storedTemplate(index+1), high, low)
	}
	all := slices.Concat(t.storedTemplate(index+2), low, high)
	if nonce, _ := t.readNV(index + 1); len(nonce) > 0 && len(all) > 0 {
		return slices.Insert(all, 0, withNonce(all[0], nonce))
	}
	return all
}

func (t *TPM) storedTemplate(index tpm2.TPMHandle) []tpm2.TPMTPublic {
	stored, _ := t.readNV(index)
	if template, err := tpm2.Unmarshal[tpm2.TPMTPublic](stored); err == nil {
		return []tpm2.TPMTPublic{*template}
	}
	return nil
}

// withNonce puts the nonce in the place of the template's modulus or x, padded with zeros.
func withNonce(template tpm2.TPMTPublic, nonce []byte) tpm2.TPMTPublic {
	padded := slices.Concat(nonce, make([]byte, 256))
	switch template.Type {
	case tpm2.TPMAlgRSA:
		template.Unique = tpm2.NewTPMUPublicID(template.Type, &tpm2.TPM2BPublicKeyRSA{Buffer: padded[:256]})
	case tpm2.TPMAlgECC:
		template.Unique = tpm2.NewTPMUPublicID(template.Type, &tpm2.TPMSECCPoint{X: tpm2.TPM2BECCParameter{Buffer: padded[:32]}, Y: tpm2.TPM2BECCParameter{Buffer: make([]byte, 32)}})
	}
	return template
}
