package attest_test

import (
	"crypto/ecdh"
	"crypto/rand"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/fixture/azuretest"
)

func sessionKey() kbs.PublicKey {
	return kbs.NewPublicKey(fixture.Must(ecdh.P256().GenerateKey(rand.Reader)).PublicKey())
}

func TestAProofCoversTheChallengeAndTheSessionKey(t *testing.T) {
	tpm, vendor := fixture.NewSoftTPM(nil).Logged(fixture.RecordedLog("A")), azuretest.NewVendor(t)
	quoted := kbs.RuntimeData{Nonce: "nonce", Key: sessionKey()}
	digest := kbs.ReportData(kbs.DefaultHash, quoted, "")
	for kind, verify := range map[string]func(sent kbs.RuntimeData, additional, nonce string) (*attest.Proof, error){
		"TPM": func(sent kbs.RuntimeData, additional, nonce string) (*attest.Proof, error) {
			evidence := kbs.Evidence{Primary: fixture.Must(tpm.Quote(kbs.Fit(digest, 32))), Additional: additional}
			return attest.TPM(&kbs.AttestRequest{RuntimeData: sent, Evidence: evidence}, nonce)
		},
		"VM": func(sent kbs.RuntimeData, additional, nonce string) (*attest.Proof, error) {
			req := &kbs.VMAttestRequest{RuntimeData: sent}
			req.Evidence.Primary, req.Evidence.Additional = vendor.NewVM(v1alpha1.AzureTDX, tpm).Evidence(digest).JSON(), additional
			return attest.VM(vendor.Vendors().Roots, v1alpha1.AzureTDX, req, nonce, time.Now())
		},
	} {
		proof := fixture.Must(verify(quoted, "", "nonce"))
		booted := proof.Boot()
		if nonce, key := proof.Answers(); nonce != "nonce" || key != quoted.Key || string(proof.Signer()) != tpm.Fingerprint() ||
			(booted.ConfidentialVM != nil) != (kind == "VM") || booted.EventLog != (kind == "TPM") {
			t.Errorf("%s: %+v", kind, proof)
		}
		want := booted.DeepCopy()
		if booted.PCRs[0].Value = ""; booted.ConfidentialVM != nil {
			booted.ConfidentialVM.Measurement = ""
		}
		if !reflect.DeepEqual(proof.Boot(), want) {
			t.Errorf("%s: changing a record changes what is proven", kind)
		}
		for name, c := range map[string]struct {
			sent                     kbs.RuntimeData
			additional, nonce, words string
		}{
			"another challenge":         {quoted, "", "later", "not this session's challenge"},
			"a nonce put in later":      {kbs.RuntimeData{Nonce: "later", Key: quoted.Key}, "", "later", "stale"},
			"a session key put in":      {kbs.RuntimeData{Nonce: "nonce", Key: sessionKey()}, "", "nonce", "stale"},
			"other evidence put in":     {quoted, "{}", "nonce", "stale"},
			"a key that cannot be used": {kbs.RuntimeData{Nonce: "nonce"}, "", "nonce", "tee-pubkey"},
		} {
			if proof, err := verify(c.sent, c.additional, c.nonce); proof != nil || err == nil || !strings.Contains(err.Error(), c.words) {
				t.Errorf("%s, %s: %v", kind, name, err)
			}
		}
	}
}
