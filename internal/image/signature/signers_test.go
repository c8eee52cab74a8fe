package signature

import (
	"encoding/base64"
	"errors"
	"net/http"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestWhichRepositoriesAreNamed(t *testing.T) {
	for _, c := range []struct {
		name, reference string
		want            bool
	}{
		{"quay.io/a/os", "quay.io/a/os:1", true},
		{"quay.io/a/os", " docker://quay.io/a/os@sha256:" + strings.Repeat("A", 64), true},
		{"quay.io/a/os", "quay.io/a/os-test", false},
		{"quay.io/a/os", "quay.io/a/os/below", false},
		{"quay.io/a/*", "quay.io/a/b/os", true},
		{"quay.io/a/*", "quay.io/ab/os", false},
		{"quay.io/*", "quay.io.example.com/a/os", false},
		{"quay.io/*", "quay.io:5000/a/os", false},
		{"docker.io/*", "debian", true},
		{"docker.io/library/debian", "index.docker.io/library/debian", true},
	} {
		s := For(v1alpha1.Signatures{Repositories: []v1alpha1.SignedRepository{{Name: c.name, Keys: []string{"a key"}}}}, c.reference)
		if s.Named() != c.want || !s.Required {
			t.Errorf("%+v", c)
		}
	}
}

func TestJudge(t *testing.T) {
	key := fixture.NewSoftTPM(nil)
	signers := Signers{Required: true, Keys: []string{key.PEM()}, Identities: []v1alpha1.Identity{{Issuer: "i", Subject: "s"}}, TrustedRoot: "new"}
	type stored = *v1alpha1.ImageSignature
	var (
		listed, removed  = &v1alpha1.ImageSignature{Signer: key.Fingerprint()}, &v1alpha1.ImageSignature{Signer: "sha256:old"}
		oldRoot, refused = &v1alpha1.ImageSignature{Signer: "s", Issuer: "i", TrustedRoot: "old"}, &v1alpha1.ImageSignature{Problem: "none"}
		signed, unsigned = &Lookup{Found: *listed}, &Lookup{Found: *refused}
		outage           = &Lookup{Err: &transport.Error{StatusCode: http.StatusBadGateway}}
	)
	for name, c := range map[string]struct {
		signers  Signers
		measured bool
		stored   stored
		lookup   *Lookup
		refused  bool
	}{
		"no policy":                                       {Signers{}, true, refused, unsigned, false},
		"a repository that is not named":                  {Signers{Required: true}, true, listed, signed, true},
		"a stored result, whatever the registry says":     {signers, true, listed, unsigned, false},
		"a new image":                                     {signers, false, nil, signed, false},
		"a new image in an outage":                        {signers, false, nil, outage, true},
		"a signature that comes late":                     {signers, false, refused, signed, false},
		"a refused image in an outage":                    {signers, true, refused, outage, true},
		"a refused image after a restart":                 {signers, true, refused, nil, true},
		"a new policy, and an unsigned image":             {signers, true, nil, unsigned, true},
		"a new policy in an outage":                       {signers, true, nil, outage, false},
		"a new policy, and a pull secret that is missing": {signers, true, nil, &Lookup{Err: errors.New("no such Secret")}, true},
		"a new policy, and a registry that refuses":       {signers, true, nil, &Lookup{Err: &transport.Error{StatusCode: http.StatusForbidden}}, true},
		"a new root in an outage":                         {signers, true, oldRoot, outage, false},
		"a new root that does not vouch":                  {signers, true, oldRoot, unsigned, true},
		"a key that is replaced, while we ask":            {signers, true, removed, nil, false},
		"a key that is replaced by another signer's":      {signers, true, removed, signed, false},
		"a key that is removed in an outage":              {signers, true, removed, outage, true},
	} {
		img := &v1alpha1.ApprovedImage{Status: v1alpha1.ApprovedImageStatus{Signature: c.stored}}
		if c.measured {
			img.Status.Measurements = &v1alpha1.Measurements{}
		}
		if got := c.signers.Judge(img, func() *Lookup { return c.lookup }); got.Refuses() != c.refused {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestFaultsQuoteNoKey(t *testing.T) {
	good := fixture.NewSoftTPM(nil).PEM()
	_, private := fixture.Certificate("127.0.0.1")
	faults := Faults(v1alpha1.Signatures{TrustedRoot: "{", Repositories: []v1alpha1.SignedRepository{{
		Keys: []string{good + good, string(private), good[:200] + "\n-----END PUBLIC KEY-----\n", "cosign.pub"}, Identities: []v1alpha1.Identity{{SubjectPattern: "("}},
	}}})
	for i, want := range []string{`keys[1] holds a "PRIVATE KEY"`, "keys[2] has a", "keys[3] holds no public key", "subjectPattern", "trustedRoot is not"} {
		if len(faults) != 5 || !strings.Contains(faults[i], want) || strings.Contains(faults[i], string(private[40:60])) {
			t.Fatalf("want %q: %q", want, faults)
		}
	}
}

// Nothing is signed by this key, so nothing may pass.
func FuzzForms(f *testing.F) {
	signers := Signers{Keys: []string{fixture.NewSoftTPM(nil).PEM()}, Identities: []v1alpha1.Identity{{Issuer: "i", SubjectPattern: ".*"}},
		TrustedRoot: `{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}`}
	digest := v1.Hash{Algorithm: "sha256", Hex: "00"}
	statement := base64.StdEncoding.EncodeToString([]byte(`{"predicateType":"` + signPredicate + `","subject":[{"digest":{"sha256":"00"}}]}`))
	f.Add([]byte(`{"dsseEnvelope":{"payloadType":"`+statementType+`","payload":"`+statement+`","signatures":[{"sig":"AA=="}]}}`), "", "")
	certificate, _ := fixture.Certificate("127.0.0.1")
	f.Add([]byte(`{"critical":{"type":"`+taggedType+`","image":{"docker-manifest-digest":"sha256:00"}}}`), string(certificate), `{"Payload":{"body":"e30=","logID":"00"}}`)
	f.Fuzz(func(t *testing.T, content []byte, certificate, entry string) {
		_, bundled := signers.checkBundle(content, digest)
		_, tagged := signers.checkTagged(content, map[string]string{signatureAnnotation: "AA==", certificateAnnotation: certificate, logAnnotation: entry, timestampAnnotation: entry}, digest)
		if bundled == nil || tagged == nil {
			t.Fatal("it passes")
		}
	})
}
