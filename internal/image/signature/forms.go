package signature

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"

	jsonv2 "github.com/go-json-experiment/json"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

// What cosign writes. Each error in this file names what was found, to follow "it has only".
const (
	taggedType          = "cosign container image signature"
	signatureAnnotation = "dev.cosignproject.cosign/signature"
	statementType       = "application/vnd.in-toto+json"
	signPredicate       = "https://sigstore.dev/cosign/sign/v1"
)

func ofAnother(digest string) error {
	return fmt.Errorf("a signature of another image, %.19s…", digest)
}

// byKey finds the key that has made the signature.
func (s Signers) byKey(form v1alpha1.SignatureForm, message []byte, signature []byte) (*v1alpha1.ImageSignature, error) {
	for _, key := range s.keys() {
		if key.signed(message, signature) {
			return &v1alpha1.ImageSignature{Signer: key.Fingerprint, Form: form}, nil
		}
	}
	return nil, errors.New("a signature by a key that the policy does not name")
}

// checkTagged reads a layer under the tag .sig: its content is signed, and its annotations have the rest.
func (s Signers) checkTagged(payload []byte, annotations map[string]string, digest v1.Hash) (*v1alpha1.ImageSignature, error) {
	var claim struct {
		Critical struct {
			Type  string `json:"type"`
			Image struct {
				Digest string `json:"docker-manifest-digest"`
			} `json:"image"`
		} `json:"critical"`
	}
	signature, err := base64.StdEncoding.DecodeString(annotations[signatureAnnotation])
	if cmp.Or(err, jsonv2.Unmarshal(payload, &claim)) != nil || claim.Critical.Type != taggedType {
		return nil, errors.New("something under the signature's tag that is none of cosign's signatures")
	} else if claim.Critical.Image.Digest != digest.String() {
		return nil, ofAnother(claim.Critical.Image.Digest)
	}
	found, err := s.byKey(v1alpha1.SignatureTag, payload, signature)
	if err != nil && annotations[certificateAnnotation] != "" {
		return s.keylessTagged(payload, signature, annotations)
	}
	return found, err
}

// checkBundle reads a Sigstore bundle. An attestation is one too, and differs only in its predicate's type.
func (s Signers) checkBundle(content []byte, digest v1.Hash) (*v1alpha1.ImageSignature, error) {
	var bundle struct {
		Envelope struct {
			Payload    []byte `json:"payload"`
			Type       string `json:"payloadType"`
			Signatures []struct {
				Sig []byte `json:"sig"`
			} `json:"signatures"`
		} `json:"dsseEnvelope"`
		Material struct {
			PublicKey *struct{} `json:"publicKey"`
		} `json:"verificationMaterial"`
	}
	var statement struct {
		Predicate string `json:"predicateType"`
		Subjects  []struct {
			Digest map[string]string `json:"digest"`
		} `json:"subject"`
	}
	err := jsonv2.Unmarshal(content, &bundle)
	switch e := bundle.Envelope; {
	case err != nil || e.Type != statementType || len(e.Signatures) != 1 || jsonv2.Unmarshal(e.Payload, &statement) != nil || len(statement.Subjects) == 0:
		return nil, errors.New("a bundle that holds no statement about an image")
	case statement.Predicate != signPredicate:
		return nil, fmt.Errorf("an attestation of the type %.100q, which is no signature", statement.Predicate)
	case statement.Subjects[0].Digest[digest.Algorithm] != digest.Hex:
		return nil, ofAnother(digest.Algorithm + ":" + statement.Subjects[0].Digest[digest.Algorithm])
	}
	// This is DSSE's encoding of what is signed.
	signed := fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(statementType), statementType, len(bundle.Envelope.Payload), bundle.Envelope.Payload)
	found, err := s.byKey(v1alpha1.SignatureBundle, signed, bundle.Envelope.Signatures[0].Sig)
	if err != nil && bundle.Material.PublicKey == nil {
		return s.keylessBundle(content, bundle.Envelope.Payload, digest)
	}
	return found, err
}
