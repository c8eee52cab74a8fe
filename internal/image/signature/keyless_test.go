package signature_test

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"testing"
	"time"

	bundlepb "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	commonpb "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	dssepb "github.com/sigstore/protobuf-specs/gen/pb-go/dsse"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/testing/ca"
	"github.com/sigstore/sigstore-go/pkg/tlog"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image/signature"
	"github.com/tecoperator/tec-operator/test/fixture"
)

const issuer, builder = "https://issuer.example.com", "builder@example.com"

// sigstore is a private CA, log and timestamp authority.
type sigstore struct{ *ca.VirtualSigstore }

func newSigstore() sigstore { return sigstore{fixture.Must(ca.NewVirtualSigstore())} }

// signers trusts it, and its certificate log too if one is demanded. Its certificates have no timestamp of that log's.
func (s sigstore) signers(certificateLog bool, identities ...v1alpha1.Identity) signature.Signers {
	logs := s.RekorLogs()
	for id, log := range logs {
		log.ID = fixture.Must(hex.DecodeString(id))
	}
	var certificateLogs map[string]*root.TransparencyLog
	if certificateLog {
		certificateLogs = s.CTLogs()
	}
	trusted := fixture.Must(root.NewTrustedRoot(root.TrustedRootMediaType01, s.FulcioCertificateAuthorities(), certificateLogs, s.TimestampingAuthorities(), logs))
	return signature.Signers{Required: true, Identities: identities, TrustedRoot: string(fixture.Must(trusted.MarshalJSON()))}
}

func (s sigstore) signAsBundle(reference, subject string, logged bool) string {
	statement := fmt.Appendf(nil, `{"_type":"https://in-toto.io/Statement/v1","subject":[{"digest":{"sha256":%q}}],"predicateType":"https://sigstore.dev/cosign/sign/v1","predicate":{}}`,
		reference[len(reference)-64:])
	entity := fixture.Must(s.AttestHashedRekordV2(subject, issuer, statement))
	material := &bundlepb.VerificationMaterial{
		Content: &bundlepb.VerificationMaterial_Certificate{Certificate: &commonpb.X509Certificate{RawBytes: fixture.Must(entity.VerificationContent()).Certificate().Raw}},
		TimestampVerificationData: &bundlepb.TimestampVerificationData{
			Rfc3161Timestamps: []*commonpb.RFC3161SignedTimestamp{{SignedTimestamp: fixture.Must(entity.Timestamps())[0]}},
		},
	}
	if logged {
		material.TlogEntries = append(material.TlogEntries, fixture.Must(entity.TlogEntries())[0].TransparencyLogEntry())
	}
	made := fixture.Must(bundle.NewBundle(&bundlepb.Bundle{
		MediaType: "application/vnd.dev.sigstore.bundle.v0.3+json", VerificationMaterial: material,
		Content: &bundlepb.Bundle_DsseEnvelope{DsseEnvelope: &dssepb.Envelope{
			Payload: statement, PayloadType: "application/vnd.in-toto+json", Signatures: []*dssepb.Signature{{Sig: fixture.Must(entity.SignatureContent()).Signature()}},
		}},
	}))
	refer(reference, fixture.Must(made.MarshalJSON()))
	return reference
}

// signAsTag has cosign make the payload, and store the parts.
func (s sigstore) signAsTag(c *fixture.Cosign, reference, subject string) string {
	payload := c.Run("generate", reference)
	entity := fixture.Must(s.SignAtTime(subject, issuer, payload, time.Now().Add(time.Minute)))
	entry := fixture.Must(entity.TlogEntries())[0]
	logged := tlog.RekorPayload{Body: entry.Body(), IntegratedTime: entry.IntegratedTime().Unix(), LogIndex: entry.LogIndex(), LogID: fixture.Must(s.RekorLogID())}
	c.Write("payload", payload)
	c.Write("signature", base64.StdEncoding.AppendEncode(nil, fixture.Must(entity.SignatureContent()).Signature()))
	c.Write("certificate", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: fixture.Must(entity.VerificationContent()).Certificate().Raw}))
	c.Write("entry", fixture.Must(json.Marshal(map[string]any{"rekorBundle": map[string]any{"SignedEntryTimestamp": fixture.Must(s.RekorSignPayload(logged)), "Payload": logged}})))
	c.Run("attach", "signature", "--payload=payload", "--signature=signature", "--certificate=certificate", "--rekor-response=entry", reference)
	return reference
}

func TestKeylessOnAPrivateRoot(t *testing.T) {
	ours, theirs, r, cosign := newSigstore(), newSigstore(), newRepository(t), fixture.NewCosign(t.TempDir())
	exactly := v1alpha1.Identity{Issuer: issuer, Subject: builder}
	for form, sign := range map[v1alpha1.SignatureForm]func(by sigstore, subject string) string{
		v1alpha1.SignatureBundle: func(by sigstore, subject string) string { return by.signAsBundle(r.another(), subject, true) },
		v1alpha1.SignatureTag:    func(by sigstore, subject string) string { return by.signAsTag(cosign, r.another(), subject) },
	} {
		t.Run(string(form), func(t *testing.T) {
			good, longer := sign(ours, builder), sign(ours, builder+".evil.example")
			if found := expect(t, ours.signers(false, exactly), good, form, ""); found.Signer != builder || found.Issuer != issuer {
				t.Errorf("%+v", found)
			}
			pattern := ours.signers(false, v1alpha1.Identity{Issuer: issuer, SubjectPattern: `builder|[a-z]+@example\.com`})
			expect(t, pattern, good, form, "")
			expect(t, pattern, longer, "", "whom the policy does not name")
			expect(t, ours.signers(false, exactly), longer, "", builder+".evil.example")
			expect(t, ours.signers(false, v1alpha1.Identity{Issuer: issuer + "/", Subject: builder}), good, "", "whom the policy does not name")
			expect(t, ours.signers(false, exactly), sign(theirs, builder), "", "does not verify")
			expect(t, ours.signers(true, exactly), good, "", "certificate timestamp")
			expect(t, signature.Signers{Keys: []string{cosign.Public}}, good, "", "names no identity")
		})
	}
	expect(t, ours.signers(false, exactly), ours.signAsBundle(r.another(), builder, false), "", "log")
}
