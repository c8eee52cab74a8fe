package evidence_test

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func recorded() (req kbs.AttestRequest) {
	fixture.Check(json.Unmarshal(fixture.Must(os.ReadFile(fixture.Testdata("stock-node", "attest-request.json"))), &req))
	return req
}

func verify(req kbs.AttestRequest) (*evidence.Quote, error) {
	return evidence.Verify(req.Evidence.Primary, kbs.ReportData(kbs.DefaultHash, req.RuntimeData, req.Evidence.Additional))
}

func TestStockQuoteVerifies(t *testing.T) {
	req := recorded()
	req.Evidence.Primary.Quote.PCRs[4] = strings.ToUpper(req.Evidence.Primary.Quote.PCRs[4])
	quote, err := verify(req)
	if err != nil || quote.PCR(4) != "406ec9d49a03c884125b5335cef2181b1fee1b26f4846f55da12cb40a005982e" {
		t.Fatal(quote, err)
	}
}

func TestStockQuoteFailsWithAnyByteChanged(t *testing.T) {
	req := recorded()
	e := &req.Evidence.Primary
	for name, field := range map[string][]byte{"message": e.Quote.Message, "signature": e.Quote.Signature, "key": e.AKPublic} {
		for i := range field {
			for _, bit := range []byte{1, 0x80} {
				field[i] ^= bit
				if _, err := verify(req); err == nil {
					t.Errorf("byte %d of the %s is not checked", i, name)
				}
				field[i] ^= bit
			}
		}
	}
	key := &req.RuntimeData.Key
	texts := []*string{&req.RuntimeData.Nonce, &key.X, &key.Y, &key.Alg, &key.Curve, &key.Type}
	for i := range e.Quote.PCRs {
		texts = append(texts, &e.Quote.PCRs[i])
	}
	for _, text := range texts {
		original := *text
		for i := range original {
			*text = original[:i] + map[bool]string{true: "2", false: "1"}[original[i] == '1'] + original[i+1:]
			if _, err := verify(req); err == nil {
				t.Errorf("character %d of %s is not checked", i, original)
			}
		}
		*text = original
	}
	if _, err := verify(req); err != nil {
		t.Fatal("the test did not restore the quote:", err)
	}
	req.Evidence.Additional = "{}"
	if _, err := verify(req); !errors.Is(err, evidence.ErrStale) {
		t.Errorf("additional evidence is not bound: %v", err)
	}
}

func TestWellSignedButWrongQuotesAreRefused(t *testing.T) {
	type attest = tpm2.TPMSAttest
	type info = tpm2.TPMSQuoteInfo
	report := slices.Repeat([]byte{7}, 48)
	tpm := fixture.NewSoftTPM(fixture.MadeUpBoot("a", "a"))
	for _, c := range []struct {
		name, cause string
		tamper      func(*attest, *info)
	}{
		{"as it is", "", nil},
		{"a 64-byte nonce", "", func(a *attest, _ *info) { a.ExtraData.Buffer = kbs.Fit(report, 64) }},
		{"a TPM with 32 registers", "", func(_ *attest, q *info) { q.PCRSelect.PCRSelections[0].PCRSelect = []byte{255, 255, 255, 0} }},
		{"outside data", "magic", func(a *attest, _ *info) { a.Magic++ }},
		{"another structure", "not a quote", func(a *attest, _ *info) {
			a.Type, a.Attested = tpm2.TPMSTAttestCertify, tpm2.NewTPMUAttest(tpm2.TPMSTAttestCertify, &tpm2.TPMSCertifyInfo{})
		}},
		{"no nonce", "stale", func(a *attest, _ *info) { a.ExtraData.Buffer = nil }},
		{"a short nonce", "stale", func(a *attest, _ *info) { a.ExtraData.Buffer = report[:1] }},
		{"padding that is not zero", "stale", func(a *attest, _ *info) { a.ExtraData.Buffer = slices.Repeat([]byte{7}, 64) }},
		{"another bank", "selection", func(_ *attest, q *info) { q.PCRSelect.PCRSelections[0].Hash = tpm2.TPMAlgSM3256 }},
		{"other registers", "selection", func(_ *attest, q *info) { q.PCRSelect.PCRSelections[0].PCRSelect = []byte{0xef, 255, 255, 1} }},
		{"two selections", "selection", func(_ *attest, q *info) { q.PCRSelect.PCRSelections = slices.Repeat(q.PCRSelect.PCRSelections, 2) }},
		{"another digest", "digest", func(_ *attest, q *info) { q.PCRDigest.Buffer[0] ^= 1 }},
	} {
		tpm.Tamper = c.tamper
		quote, err := evidence.Verify(fixture.Must(tpm.Quote(report[:32])), report)
		if c.cause == "" && (err != nil || string(quote.Signer()) != tpm.Fingerprint()) {
			t.Errorf("%s: %v", c.name, err)
		} else if c.cause != "" && (err == nil || !strings.Contains(err.Error(), c.cause)) {
			t.Errorf("%s: want %q, got %v", c.name, c.cause, err)
		}
	}
}

func FuzzVerify(f *testing.F) {
	req := recorded()
	e := req.Evidence.Primary
	f.Add(e.Quote.Message, e.Quote.Signature)
	f.Fuzz(func(t *testing.T, message, signature []byte) {
		evidence.ParseAttest(message)
		changed := req
		changed.Evidence.Primary.Quote.Message, changed.Evidence.Primary.Quote.Signature = message, signature
		if _, err := verify(changed); (err == nil) != (slices.Equal(message, e.Quote.Message) && slices.Equal(signature, e.Quote.Signature)) {
			t.Fatal(err)
		}
	})
}

func FuzzParseAKPEM(f *testing.F) {
	f.Add(fixture.Must(evidence.ParseAK(recorded().Evidence.Primary.AKPublic)).PEM())
	f.Fuzz(func(t *testing.T, pem string) {
		if key, err := evidence.ParseAKPEM(pem); err == nil && fixture.Must(evidence.ParseAKPEM(key.PEM())).Fingerprint() != key.Fingerprint() {
			t.Fatal("one key has two fingerprints")
		}
	})
}

func FuzzParseAK(f *testing.F) {
	f.Add(recorded().Evidence.Primary.AKPublic)
	f.Fuzz(func(t *testing.T, der []byte) {
		key, err := evidence.ParseAK(der)
		if err != nil {
			return
		}
		if parsed, err := x509.ParsePKIXPublicKey(der); err != nil || !bytes.Equal(key.DER(), fixture.Must(x509.MarshalPKIXPublicKey(parsed))) {
			t.Fatal("crypto/x509 reads it otherwise:", err)
		}
	})
}
