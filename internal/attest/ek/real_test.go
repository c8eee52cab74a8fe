package ek_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/ek"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func public(t *testing.T, name string) []byte {
	content, err := os.ReadFile(filepath.Join(fixture.Root(), "..", "shared", "public", "endorsement", name))
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("real certificates are not in ../shared/public; the other tests cover the same ground under test roots")
	}
	return fixture.Must(content, err)
}

func TestGooglesRealCertificatesNameTheirInstance(t *testing.T) {
	var roots, intermediates certs.Bundle
	for _, ca := range fixture.Must(certs.ReadPEM(public(t, "gce.pem"))) {
		if ca.Subject.String() == ca.Issuer.String() {
			roots = append(roots, ca)
		} else {
			intermediates = append(intermediates, ca)
		}
	}
	now, google := time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC), v1alpha1.GoogleEnrollment{EndorsementCAs: []string{string(roots.PEM())}}
	// These are as openssl asn1parse reads them.
	for generation, vm := range map[string][2]string{"uca": {"cs-debug", "5780156274199835632"}, "pca": {"cs-debug-pca", "218557372616137117"}} {
		want := v1alpha1.Instance{Project: "google.com:wuale-gcp-testing", ProjectNumber: "117478743145", Zone: "us-central1-a", Name: vm[0], ID: vm[1]}
		for _, kind := range []string{"rsa", "ecc"} {
			e := &v1alpha1.Endorsement{EK: "any", Proven: true, Certificates: [][]byte{public(t, "gce-"+generation+"_tpm_"+kind+"_enc_cert.der")}}
			if _, err := ek.GoogleInstance(google, e, now); err == nil {
				t.Error("it verifies with no intermediate")
			}
			for _, ca := range intermediates {
				e.Certificates = append(e.Certificates, ca.Raw)
			}
			if got, err := ek.GoogleInstance(google, e, now); err != nil || got != want {
				t.Errorf("%s %s: %+v, %v", generation, kind, got, err)
			}
			if maker := ek.Manufacturer(v1alpha1.Enrollment{Google: google}, e, now); !strings.HasPrefix(maker, "Google") {
				t.Errorf("%s %s is made by %q", generation, kind, maker)
			}
		}
	}
}

// Their authorities are not to hand, so each must get as far as the search for one.
func TestRealMakersCertificatesAreRead(t *testing.T) {
	for _, name := range []string{"hirs-nuc-1-ek_cert_untouched.der", "step-intel-ptt.der"} {
		certificate, _, err := certs.Next(public(t, name))
		if err != nil || certificate.PublicKey == nil {
			t.Fatalf("%s: %v", name, err)
		}
		if err := ek.VerifyChain([][]byte{certificate.Raw}, nil, certificate.NotBefore); err == nil || !strings.Contains(err.Error(), "unknown authority") {
			t.Errorf("%s: %v", name, err)
		}
	}
}
