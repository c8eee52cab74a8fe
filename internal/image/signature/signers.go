// Package signature checks an image against the signature policy. It reads both of cosign's forms. Keys need
// only the standard library. Keyless signers are left to sigstore-go, under the policy's own trusted root.
package signature

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/sigstore/sigstore-go/pkg/root"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/text"
)

// Signers are those that a policy accepts for one repository.
type Signers struct {
	// Required is false if there is no policy.
	Required bool
	// Keys are PEM.
	Keys        []string
	Identities  []v1alpha1.Identity
	TrustedRoot string
}

// For gives the signers of the repository that a reference is in.
func For(policy v1alpha1.Signatures, reference string) Signers {
	s := Signers{Required: len(policy.Repositories) > 0, TrustedRoot: policy.TrustedRoot}
	ref, err := name.ParseReference(image.CleanReference(reference))
	for _, r := range policy.Repositories {
		if err == nil && covers(r.Name, ref.Context()) {
			s.Keys, s.Identities = append(s.Keys, r.Keys...), append(s.Identities, r.Identities...)
		}
	}
	return s
}

// covers compares the names as a registry client spells them, so that docker.io is index.docker.io.
func covers(typed string, repository name.Repository) bool {
	const below = "/a/b"
	prefix, wildcard := strings.CutSuffix(typed, "/*")
	if !wildcard {
		named, err := name.NewRepository(typed)
		return err == nil && named.Name() == repository.Name()
	}
	named, err := name.NewRepository(prefix + below)
	return err == nil && strings.HasPrefix(repository.Name(), strings.TrimSuffix(named.Name(), below)+"/")
}

// Named reports whether the policy has any signer for the repository.
func (s Signers) Named() bool { return len(s.Keys)+len(s.Identities) > 0 }

// Faults lists what cannot work in a policy. Such a part admits nothing.
func Faults(policy v1alpha1.Signatures) (faults []string) {
	note := func(field string, err error) {
		if err != nil {
			faults = append(faults, fmt.Sprintf("spec.signatures.%s %v", field, err))
		}
	}
	for i, r := range policy.Repositories {
		for j, typed := range r.Keys {
			_, err := ParseKeys([]byte(typed))
			note(fmt.Sprintf("repositories[%d].keys[%d]", i, j), err)
		}
		for j, identity := range r.Identities {
			if _, err := regexp.Compile(identity.SubjectPattern); err != nil {
				note(fmt.Sprintf("repositories[%d].identities[%d].subjectPattern", i, j), fmt.Errorf("does not parse: %w", err))
			}
		}
	}
	if _, err := trustedRoot(policy.TrustedRoot); policy.TrustedRoot != "" {
		note("trustedRoot", err)
	}
	return faults
}

func trustedRoot(typed string) (*root.TrustedRoot, error) {
	trusted, err := root.NewTrustedRootFromJSON(text.Decode([]byte(typed)))
	if err != nil {
		return nil, fmt.Errorf("is not a trusted_root.json: %w", err)
	}
	return trusted, nil
}

// Key is a public key.
type Key struct {
	public      crypto.PublicKey
	Fingerprint string
}

// ParseKeys reads the public keys in PEM. Its error reads on from the name of what held them, and quotes none of it.
func ParseKeys(typed []byte) (keys []Key, _ error) {
	rest := text.Pasted(typed)
	for range bytes.Count(rest, []byte("-----BEGIN")) {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			return keys, errors.New("has a damaged PEM block")
		} else if block.Type != "PUBLIC KEY" {
			return keys, fmt.Errorf("holds a %.40q, and not a public key such as cosign.pub", block.Type)
		}
		public, err := x509.ParsePKIXPublicKey(block.Bytes)
		switch public := public.(type) {
		case *ecdsa.PublicKey, ed25519.PublicKey:
		case *rsa.PublicKey:
			if public.N.BitLen() < 2048 {
				err = errors.New("RSA needs 2048 bits")
			}
		default:
			err = cmp.Or(err, errors.New("it is not ECDSA, RSA or Ed25519"))
		}
		if err != nil {
			return keys, fmt.Errorf("has a key that cannot be used: %w", err)
		}
		keys = append(keys, Key{public, "sha256:" + string(boot.Sum(block.Bytes))})
	}
	if len(keys) == 0 {
		return nil, errors.New("holds no public key as PEM")
	}
	return keys, nil
}

func (k Key) signed(message, signature []byte) bool {
	holder := &x509.Certificate{PublicKey: k.public}
	return slices.ContainsFunc([]x509.SignatureAlgorithm{x509.ECDSAWithSHA256, x509.ECDSAWithSHA384, x509.ECDSAWithSHA512, x509.SHA256WithRSA, x509.PureEd25519},
		func(algorithm x509.SignatureAlgorithm) bool {
			return holder.CheckSignature(algorithm, message, signature) == nil
		})
}

func (s Signers) keys() (all []Key) {
	for _, typed := range s.Keys {
		sound, _ := ParseKeys([]byte(typed)) // Faults names the others
		all = append(all, sound...)
	}
	return all
}

// lists reports whether the signer of a signature is one of these.
func (s Signers) lists(found *v1alpha1.ImageSignature) bool {
	if found.Issuer == "" {
		return slices.ContainsFunc(s.keys(), func(k Key) bool { return k.Fingerprint == found.Signer })
	}
	return slices.ContainsFunc(s.Identities, func(identity v1alpha1.Identity) bool {
		pattern, err := regexp.Compile(cmp.Or(identity.SubjectPattern, regexp.QuoteMeta(identity.Subject)))
		if err != nil || identity.Issuer != found.Issuer {
			return false
		}
		pattern.Longest()
		return found.Signer != "" && pattern.FindString(found.Signer) == found.Signer
	})
}

func (s Signers) rootDigest() v1alpha1.Digest { return boot.Sum([]byte(s.TrustedRoot)) }

// Lookup is a registry's answer.
type Lookup struct {
	// Found has a signer, or else a problem, unless Err is set.
	Found v1alpha1.ImageSignature
	// Err means that there was no answer.
	Err error
}

// Judge gives an image's status.signature under these signers. It calls look only if what is stored does not
// settle that, and look gives nil while the answer is on its way. Until it has come, an image stays as it is.
//
// A registry's outage withdraws no image. Taking its signer off the policy does, unless another is found. So does
// any other failure to verify it, since whoever made the image could bring that about.
func (s Signers) Judge(img *v1alpha1.ApprovedImage, look func() *Lookup) *v1alpha1.ImageSignature {
	stored := img.Status.Signature
	verified := stored != nil && !stored.Refuses()
	switch {
	case !s.Required:
		return nil
	case !s.Named():
		return &v1alpha1.ImageSignature{Problem: "spec.signatures does not name its repository"}
	case verified && s.lists(stored) && (stored.Issuer == "" || stored.TrustedRoot == s.rootDigest()):
		return stored
	}
	switch l := look(); {
	case l == nil:
		return stored
	case l.Err == nil:
		return &l.Found
	case image.Outage(l.Err) && img.Approves() && (!verified || s.lists(stored)):
		return stored
	default:
		return &v1alpha1.ImageSignature{Problem: text.Line("its signatures cannot be read yet: "+l.Err.Error(), 1000)}
	}
}

// Arriving is Judge for an image that this cluster object has never served, as in a restore. It counts only with a signer on record.
func (s Signers) Arriving(stored *v1alpha1.ImageSignature) *v1alpha1.ImageSignature {
	return s.Judge(&v1alpha1.ApprovedImage{Status: v1alpha1.ApprovedImageStatus{Signature: stored}}, func() *Lookup {
		return &Lookup{Found: v1alpha1.ImageSignature{Problem: "it has not been verified yet"}}
	})
}
