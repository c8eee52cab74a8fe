package signature_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/image/signature"
	"github.com/tecoperator/tec-operator/test/fixture"
)

type repository struct {
	*fixture.Registry
	pushed int
}

func newRepository(t *testing.T, options ...registry.Option) *repository {
	r := &repository{Registry: fixture.StartRegistry(options...)}
	t.Cleanup(r.Close)
	return r
}

// another pushes an image that is like no other.
func (r *repository) another() string {
	r.pushed++
	return r.Push("os", fixture.Labelled(fixture.Image(), fmt.Sprint(r.pushed)))
}

func digestOf(reference string) name.Digest { return fixture.Must(name.NewDigest(reference)) }

func signatureTag(reference string) name.Tag {
	return digestOf(reference).Context().Tag(strings.Replace(digestOf(reference).DigestStr(), ":", "-", 1) + ".sig")
}

// refer stores a bundle beside an image, as cosign does.
func refer(reference string, bundle []byte) {
	subject := fixture.Must(partial.Descriptor(fixture.Must(remote.Image(digestOf(reference)))))
	artifact := fixture.Image(static.NewLayer(bundle, "application/vnd.dev.sigstore.bundle.v0.3+json"))
	artifact = mutate.Subject(mutate.ConfigMediaType(artifact, "application/vnd.oci.empty.v1+json"), *subject).(v1.Image)
	fixture.Check(remote.Write(digestOf(reference).Context().Digest(fixture.Must(artifact.Digest()).String()), artifact))
}

// bundleOf reads the one that cosign has stored.
func bundleOf(reference string) []byte {
	listed := fixture.Must(fixture.Must(remote.Referrers(digestOf(reference))).IndexManifest()).Manifests[0]
	layer := fixture.Must(fixture.Must(remote.Image(digestOf(reference).Context().Digest(listed.Digest.String()))).Layers())[0]
	return fixture.Must(io.ReadAll(fixture.Must(layer.Compressed())))
}

// expect wants a signature in that form or, with "", a problem that has the words.
func expect(t *testing.T, signers signature.Signers, reference string, form v1alpha1.SignatureForm, words string) v1alpha1.ImageSignature {
	t.Helper()
	l := signers.Look(t.Context(), image.Registry{}, reference)
	if l.Err != nil || l.Found.Form != form || l.Found.Refuses() != (form == "") || !strings.Contains(l.Found.Problem, words) {
		t.Errorf("got %+v; want the form %q and %q", l, form, words)
	}
	return l.Found
}

func TestKeysWithRealCosign(t *testing.T) {
	ours, theirs := fixture.NewCosign(t.TempDir()), fixture.NewCosign(t.TempDir())
	// As a key is pasted into a manifest on Windows.
	signers := signature.Signers{Required: true, Keys: []string{"\ufeff  " + strings.ReplaceAll(ours.Public, "\n", "\r\n  ")}}
	for _, c := range []struct {
		form      v1alpha1.SignatureForm
		flags     []string
		referrers bool
	}{{v1alpha1.SignatureTag, fixture.AsTag, false}, {v1alpha1.SignatureBundle, fixture.AsBundle, false}, {v1alpha1.SignatureBundle, fixture.AsBundle, true}} {
		t.Run(fmt.Sprint(c.form, ", referrers API ", c.referrers), func(t *testing.T) {
			r := newRepository(t, registry.WithReferrersSupport(c.referrers))
			good, other, moved := ours.Sign(r.another(), c.flags), r.another(), r.another()
			expect(t, signers, good, c.form, "")
			expect(t, signers, other, "", "it has no signature")
			ours.Attest(other, c.flags)
			expect(t, signers, other, "", "an attestation")
			theirs.Sign(other, c.flags)
			expect(t, signers, other, "", "a key that the policy does not name")
			expect(t, signers, ours.Sign(other, c.flags), c.form, "")

			if c.form == v1alpha1.SignatureTag {
				fixture.Check(remote.Write(signatureTag(moved), fixture.Must(remote.Image(signatureTag(good)))))
			} else {
				refer(moved, bundleOf(good))
			}
			expect(t, signers, moved, "", "a signature of another image")
		})
	}
}

func TestAChangedStatementDoesNotVerify(t *testing.T) {
	ours, r := fixture.NewCosign(t.TempDir()), newRepository(t)
	good, other := ours.Sign(r.another(), fixture.AsBundle), r.another()
	var bundle map[string]json.RawMessage
	var envelope struct {
		Payload     []byte          `json:"payload"`
		PayloadType string          `json:"payloadType"`
		Signatures  json.RawMessage `json:"signatures"`
	}
	fixture.Check(json.Unmarshal(bundleOf(good), &bundle))
	fixture.Check(json.Unmarshal(bundle["dsseEnvelope"], &envelope))
	envelope.Payload = bytes.ReplaceAll(envelope.Payload, []byte(good[len(good)-64:]), []byte(other[len(other)-64:]))
	bundle["dsseEnvelope"] = fixture.Must(json.Marshal(envelope))
	refer(other, fixture.Must(json.Marshal(bundle)))
	expect(t, signature.Signers{Keys: []string{ours.Public}}, other, "", "a key that the policy does not name")
}

func TestLimitsAndOutages(t *testing.T) {
	ours, r := fixture.NewCosign(t.TempDir()), newRepository(t, registry.WithReferrersSupport(true))
	signers, large, flooded := signature.Signers{Keys: []string{ours.Public}}, r.another(), r.another()
	refer(large, make([]byte, signature.MaxSize+1))
	expect(t, signers, large, "", "larger than a signature may be")
	for i := range 2 * signature.MaxReferrers {
		refer(flooded, fmt.Append(nil, i))
	}
	var requests atomic.Int32
	r.Intercept(func(http.ResponseWriter, *http.Request) bool { requests.Add(1); return false })
	if expect(t, signers, flooded, "", "more referrers than the limit"); requests.Load() > 2*signature.MaxReferrers+10 {
		t.Errorf("%d requests", requests.Load())
	}

	good := ours.Sign(r.another(), fixture.AsBundle)
	for _, failing := range []string{"/referrers/", "/manifests/sha256:", "/blobs/"} {
		r.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
			if strings.Contains(req.URL.Path, failing) {
				w.WriteHeader(http.StatusBadGateway)
			}
			return strings.Contains(req.URL.Path, failing)
		})
		if l := signers.Look(t.Context(), image.Registry{}, good); !image.Outage(l.Err) {
			t.Errorf("a failure of %s is taken for an answer: %+v", failing, l)
		}
	}

	broken := []byte("its blob has been lost")
	r.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		lost := req.Method == http.MethodGet && strings.HasSuffix(req.URL.Path, fixture.Sum(string(broken)).String())
		if lost {
			w.WriteHeader(http.StatusNotFound)
		}
		return lost
	})
	unsigned := r.another()
	refer(unsigned, broken)
	refer(good, broken)
	expect(t, signers, unsigned, "", "cannot be read")
	expect(t, signers, good, v1alpha1.SignatureBundle, "")
}
