package signature

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	bundlepb "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	commonpb "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	rekorpb "github.com/sigstore/protobuf-specs/gen/pb-go/rekor/v1"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/verify"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// Where the tag's form has the parts of a keyless signature.
const (
	certificateAnnotation = "dev.sigstore.cosign/certificate"
	logAnnotation         = "dev.sigstore.cosign/bundle"
	timestampAnnotation   = "dev.sigstore.cosign/rfc3161timestamp"
)

func invalid(err error) error {
	return fmt.Errorf("a keyless signature that does not verify: %.300w", err)
}

// keyless demands whatever the root has the means to check: a log's entry, and a certificate log's timestamp.
func (s Signers) keyless(b *bundle.Bundle, artifact verify.ArtifactPolicyOption, form v1alpha1.SignatureForm) (*v1alpha1.ImageSignature, error) {
	if len(s.Identities) == 0 {
		return nil, errors.New("a keyless signature, though the policy names no identity")
	}
	trusted, err := trustedRoot(s.TrustedRoot)
	if err != nil {
		return nil, fmt.Errorf("a keyless signature, and spec.signatures.trustedRoot %w", err)
	}
	options := []verify.VerifierOption{verify.WithObserverTimestamps(1)}
	if len(trusted.RekorLogs()) > 0 {
		options = append(options, verify.WithTransparencyLog(1))
	}
	if len(trusted.CTLogs()) > 0 {
		options = append(options, verify.WithSignedCertificateTimestamps(1))
	}
	verifier, err := verify.NewVerifier(trusted, options...)
	if err != nil {
		return nil, invalid(err)
	}
	// The identity is compared below, by the call that also judges a stored result.
	result, err := verifier.Verify(b, verify.NewPolicy(artifact, verify.WithoutIdentitiesUnsafe()))
	if err != nil {
		return nil, invalid(err)
	} else if result.Signature == nil || result.Signature.Certificate == nil {
		return nil, invalid(errors.New("it has no certificate"))
	}
	signer := result.Signature.Certificate
	found := &v1alpha1.ImageSignature{Signer: signer.SubjectAlternativeName, Issuer: signer.Issuer, TrustedRoot: s.rootDigest(), Form: form}
	if found.Issuer == "" || !s.lists(found) {
		return nil, fmt.Errorf("a signature by %.200q of the issuer %.100q, whom the policy does not name", found.Signer, found.Issuer)
	}
	return found, nil
}

// keylessBundle takes the statement that the caller has read, and insists that it is the one which verifies.
func (s Signers) keylessBundle(content, statement []byte, digest v1.Hash) (*v1alpha1.ImageSignature, error) {
	var b bundle.Bundle
	if err := b.UnmarshalJSON(content); err != nil {
		return nil, invalid(err)
	} else if !bytes.Equal(b.GetDsseEnvelope().GetPayload(), statement) {
		return nil, invalid(errors.New("it reads in two ways"))
	}
	raw, _ := hex.DecodeString(digest.Hex) // it was checked as it was parsed
	return s.keyless(&b, verify.WithArtifactDigest(digest.Algorithm, raw), v1alpha1.SignatureBundle)
}

// keylessTagged makes a bundle of the parts, since sigstore-go reads nothing else.
func (s Signers) keylessTagged(payload, signature []byte, annotations map[string]string) (*v1alpha1.ImageSignature, error) {
	certificate, _ := pem.Decode([]byte(annotations[certificateAnnotation]))
	if certificate == nil {
		return nil, invalid(errors.New("its certificate is not PEM"))
	}
	material := &bundlepb.VerificationMaterial{Content: &bundlepb.VerificationMaterial_X509CertificateChain{
		X509CertificateChain: &commonpb.X509CertificateChain{Certificates: []*commonpb.X509Certificate{{RawBytes: certificate.Bytes}}},
	}}
	var entry struct {
		SignedEntryTimestamp []byte
		Payload              struct {
			Body                     []byte
			IntegratedTime, LogIndex int64
			LogID                    string
		}
	}
	if json.Unmarshal([]byte(annotations[logAnnotation]), &entry) == nil {
		id, _ := hex.DecodeString(entry.Payload.LogID) // a wrong one names no log
		material.TlogEntries = []*rekorpb.TransparencyLogEntry{{
			LogIndex: entry.Payload.LogIndex, LogId: &commonpb.LogId{KeyId: id}, IntegratedTime: entry.Payload.IntegratedTime, CanonicalizedBody: entry.Payload.Body,
			KindVersion: &rekorpb.KindVersion{Kind: "hashedrekord", Version: "0.0.1"}, InclusionPromise: &rekorpb.InclusionPromise{SignedEntryTimestamp: entry.SignedEntryTimestamp},
		}}
	}
	var stamp struct{ SignedRFC3161Timestamp []byte }
	if json.Unmarshal([]byte(annotations[timestampAnnotation]), &stamp) == nil {
		material.TimestampVerificationData = &bundlepb.TimestampVerificationData{Rfc3161Timestamps: []*commonpb.RFC3161SignedTimestamp{{SignedTimestamp: stamp.SignedRFC3161Timestamp}}}
	}
	sum := sha256.Sum256(payload)
	b, err := bundle.NewBundle(&bundlepb.Bundle{
		MediaType: bundleType + "+json;version=0.1", VerificationMaterial: material,
		Content: &bundlepb.Bundle_MessageSignature{MessageSignature: &commonpb.MessageSignature{
			MessageDigest: &commonpb.HashOutput{Algorithm: commonpb.HashAlgorithm_SHA2_256, Digest: sum[:]}, Signature: signature,
		}},
	})
	if err != nil {
		return nil, invalid(err)
	}
	return s.keyless(b, verify.WithArtifact(bytes.NewReader(payload)), v1alpha1.SignatureTag)
}
