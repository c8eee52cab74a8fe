package ek_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/ek"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
)

var (
	keys  = fixture.NewSoftTPM(nil)
	ak    = fixture.Must(evidence.ParseAKPEM(keys.PEM()))
	root  = fixture.NewMaker("root", nil)
	maker = fixture.NewMaker("factory", root)
)

// claim has one software key as both keys, which is enough until it is challenged.
func claim() *pin.Endorsement {
	ek := tpm2.RSAEKTemplate
	ek.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgRSA, &tpm2.TPM2BPublicKeyRSA{Buffer: keys.Key.N.Bytes()})
	signing := ek
	signing.ObjectAttributes.Decrypt, signing.ObjectAttributes.SignEncrypt = false, true
	return &pin.Endorsement{EKPublic: tpm2.Marshal(ek), AKPublic: tpm2.Marshal(signing), Certificate: maker.Certify(&keys.Key.PublicKey), Intermediates: maker.Certificate.Raw}
}

func TestBadClaimsNameTheCause(t *testing.T) {
	for cause, change := range map[string]func(*pin.Endorsement){
		"ek_public: it is not a whole": func(e *pin.Endorsement) { e.EKPublic = e.EKPublic[:40] },
		"ak_public: it is not a whole": func(e *pin.Endorsement) { e.AKPublic = append(e.AKPublic, 0) },
		"SHA-256 or stronger":          func(e *pin.Endorsement) { e.AKPublic[3] = 4 },
		"another key than attestation": func(e *pin.Endorsement) { e.AKPublic[len(e.AKPublic)-1] ^= 2 },
	} {
		e := claim()
		change(e)
		if _, err := ek.Parse(e, ak); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}

func TestACertificateThatCannotBeUsedCountsAsAbsent(t *testing.T) {
	for cause, c := range map[string]struct {
		kept   int
		change func(*pin.Endorsement)
	}{
		"for another key":               {0, func(e *pin.Endorsement) { e.EKPublic[len(e.EKPublic)-1] ^= 2 }},
		"certificate is truncated":      {0, func(e *pin.Endorsement) { e.Certificate = e.Certificate[:300] }},
		"certificate does not parse: x": {0, func(e *pin.Endorsement) { e.Certificate = []byte{0x30, 0} }},
		"certificate 2 is truncated":    {2, func(e *pin.Endorsement) { e.Intermediates = append(slices.Clone(e.Intermediates), 0x30, 9) }},
		"":                              {2, func(e *pin.Endorsement) { e.Intermediates = slices.Repeat(e.Intermediates, 9) }},
		"limit of 8 intermediate": {9, func(e *pin.Endorsement) {
			for range 8 {
				e.Intermediates = slices.Concat(e.Intermediates, fixture.NewMaker("more", root).Certificate.Raw)
			}
		}},
	} {
		e := claim()
		c.change(e)
		if r := fixture.Must(ek.Parse(e, ak)).Record; len(r.Certificates) != c.kept || !strings.Contains(r.Detail, cause) || (cause == "") != (r.Detail == "") {
			t.Errorf("want %q, got %d certificates and %q", cause, len(r.Certificates), r.Detail)
		}
	}
}

func TestAChainVerifiesWhateverItsSerialNumbers(t *testing.T) {
	for _, serial := range [][]byte{{0, 2, 3, 4}, {0x80, 1}, {0xff, 0xff, 1}, {0}} {
		chain := [][]byte{maker.WithSerial(claim().Certificate, serial...), root.WithSerial(maker.Certificate.Raw, serial...)}
		trusted := []string{string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.WithSerial(root.Certificate.Raw, serial...)}))}
		if err := ek.VerifyChain(chain, trusted, time.Now()); err != nil {
			t.Errorf("%x: %v", serial, err)
		}
		// The signature still covers the number.
		chain[0][bytes.Index(chain[0][13:], serial)+13+len(serial)-1] ^= 1
		if ek.VerifyChain(chain, trusted, time.Now()) == nil {
			t.Errorf("%x: a changed certificate verifies", serial)
		}
	}
}

func TestADamagedAuthorityIsNamedAndTheOthersStillCount(t *testing.T) {
	chain, cut := [][]byte{claim().Certificate}, maker.PEM()[:200]+"\n"
	if err := ek.VerifyChain(chain, []string{cut + maker.PEM()}, time.Now()); err != nil {
		t.Error(err)
	}
	if err := ek.VerifyChain(chain, []string{root.PEM(), cut}, time.Now()); err == nil || !strings.Contains(err.Error(), "entry 2 has a damaged certificate at line 1") {
		t.Error(err)
	}
}

func TestOnlyAnEndorsementKeysCertificateUnderAGivenCAIsTrusted(t *testing.T) {
	trusting := v1alpha1.Enrollment{EndorsementCAs: []string{"\ufeff" + strings.ReplaceAll(root.PEM(), "\n", " \r\n")}}
	for cause, change := range map[string]func(*x509.Certificate){
		"": func(c *x509.Certificate) {
			c.ExtraExtensions = append(c.ExtraExtensions, pkix.Extension{Id: []int{2, 5, 29, 9}, Critical: true, Value: []byte{0x30, 0}})
		},
		"expired": func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Hour) },
		"not an endorsement key's": func(c *x509.Certificate) {
			c.UnknownExtKeyUsage, c.ExtKeyUsage = nil, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		},
	} {
		e := claim()
		e.Certificate = maker.Certify(&keys.Key.PublicKey, change)
		record := fixture.Must(ek.Parse(e, ak)).Record
		if ek.Certified(trusting, &record, time.Now()) {
			t.Error("a claim that is not proven passes")
		}
		record.Proven = true
		if err := ek.VerifyChain(record.Certificates, trusting.EndorsementCAs, time.Now()); (err == nil) != (cause == "") || (err != nil && !strings.Contains(err.Error(), cause)) {
			t.Errorf("want %q, got %v", cause, err)
		}
		if named := ek.Manufacturer(trusting, &record, time.Now()); strings.HasPrefix(named, "Infineon") != (cause == "") {
			t.Errorf("with %q the maker is %q", cause, named)
		}
	}
	// A root that the node brings along is no root.
	e := claim()
	e.Intermediates = slices.Concat(e.Intermediates, root.Certificate.Raw)
	record := fixture.Must(ek.Parse(e, ak)).Record
	if record.Proven = true; ek.Certified(v1alpha1.Enrollment{}, &record, time.Now()) {
		t.Error("with no CA, a TPM is trusted")
	}
}

func TestALateAnswerIsStale(t *testing.T) {
	c, now := fixture.Must(ek.Parse(claim(), ak)), time.Now()
	challenge := fixture.Must(c.Challenge([]byte("key"), "id", now))
	if _, err := c.Check([]byte("key"), "id", &pin.Proof{Expires: challenge.Expires}, now.Add(time.Hour)); !errors.Is(err, ek.ErrExpired) {
		t.Error(err)
	}
}

func FuzzParse(f *testing.F) {
	e := claim()
	f.Add(e.EKPublic, e.AKPublic, e.Certificate, e.Intermediates)
	ecc := tpm2.ECCEKTemplate
	point := fixture.Must(root.Certificate.PublicKey.(*ecdsa.PublicKey).Bytes())
	ecc.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{X: tpm2.TPM2BECCParameter{Buffer: point[1:33]}, Y: tpm2.TPM2BECCParameter{Buffer: point[33:]}})
	f.Add(tpm2.Marshal(ecc), e.AKPublic, []byte{}, []byte{})
	nobody := v1alpha1.Enrollment{Mode: v1alpha1.EnrollEndorsed}
	f.Fuzz(func(t *testing.T, ekPublic, akPublic, certificate, intermediates []byte) {
		c, err := ek.Parse(&pin.Endorsement{EKPublic: ekPublic, AKPublic: akPublic, Certificate: certificate, Intermediates: intermediates}, ak)
		if err != nil {
			return
		}
		_, _ = c.Challenge([]byte("key"), "id", time.Now())
		c.Record.Proven = true
		if ek.Manufacturer(nobody, &c.Record, time.Now()) != "" || ek.Certified(nobody, &c.Record, time.Now()) {
			t.Fatal("a TPM is trusted with no CA")
		}
	})
}

func FuzzGoogleInstance(f *testing.F) {
	var seed x509.Certificate
	fixture.OnGoogle("ours", true)(&seed)
	f.Add(seed.ExtraExtensions[0].Value)
	f.Fuzz(func(t *testing.T, extension []byte) {
		e := &v1alpha1.Endorsement{EK: "any", Proven: true, Certificates: [][]byte{root.Certify(&keys.Key.PublicKey, func(c *x509.Certificate) {
			c.ExtraExtensions = []pkix.Extension{{Id: seed.ExtraExtensions[0].Id, Value: extension}}
		})}}
		if vm, err := ek.GoogleInstance(v1alpha1.GoogleEnrollment{EndorsementCAs: []string{root.PEM()}}, e, time.Now()); (err == nil) != (vm.Project != "") {
			t.Fatalf("%+v, %v", vm, err)
		}
	})
}
