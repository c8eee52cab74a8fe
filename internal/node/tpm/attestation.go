package tpm

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-tpm/tpm2"
)

const (
	// stockHandle is where the stock pin and attester expect the attestation key.
	stockHandle tpm2.TPMHandle = 0x81010002
	// If that is taken, the key goes to one of these, which the TCG leaves to the TPM's owner.
	firstSpare, lastSpare tpm2.TPMHandle = 0x81008ec0, 0x81008ecf
)

// ErrNoAK is returned when the TPM has no attestation key.
var ErrNoAK = errors.New("the TPM stores no attestation key; if it was cleared or replaced, " +
	`and no broker files a new one, an administrator must bind the key that "tec-agent ak" prints`)

// akMark tells our keys from other software's. It is in the place of a policy, which nobody can satisfy.
var akMark = sha256.Sum256([]byte("tec-agent: attestation key"))

// akTemplate is a restricted signing key that cannot leave its TPM. NoDA keeps
// power cuts, which a TPM counts as guesses, from locking the node out of its disk.
// Never change it: a node whose TPM stores no key derives its own from this at each boot.
var akTemplate = tpm2.TPMTPublic{
	Type:    tpm2.TPMAlgRSA,
	NameAlg: tpm2.TPMAlgSHA256,
	ObjectAttributes: tpm2.TPMAObject{
		FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true, UserWithAuth: true,
		NoDA: true, Restricted: true, SignEncrypt: true,
	},
	AuthPolicy: tpm2.TPM2BDigest{Buffer: akMark[:]},
	Parameters: tpm2.NewTPMUPublicParms(tpm2.TPMAlgRSA, &tpm2.TPMSRSAParms{
		KeyBits: 2048,
		Scheme: tpm2.TPMTRSAScheme{
			Scheme:  tpm2.TPMAlgRSASSA,
			Details: tpm2.NewTPMUAsymScheme(tpm2.TPMAlgRSASSA, &tpm2.TPMSSigSchemeRSASSA{HashAlg: tpm2.TPMAlgSHA256}),
		},
	}),
}

func (k *key) isOurs() bool { return bytes.Equal(k.public.AuthPolicy.Buffer, akMark[:]) }

// signsQuotes reports whether the broker can verify this key's quotes.
func (k *key) signsQuotes() bool {
	parameters, err := k.public.Parameters.RSADetail()
	if a := k.public.ObjectAttributes; err != nil || !a.Restricted || !a.SignEncrypt || !a.UserWithAuth || parameters.KeyBits < 2048 {
		return false
	}
	scheme, err := parameters.Scheme.Details.RSASSA()
	return err == nil && scheme.HashAlg == tpm2.TPMAlgSHA256
}

// storedAK gives one of ours at a spare handle, or else any at the stock handle, where the stock pin and
// earlier releases left theirs. In that order, whatever comes to the stock handle later changes nothing.
func (t *TPM) storedAK() (*key, error) {
	spare, err := t.storedKeys(firstSpare, lastSpare)
	if err != nil {
		return nil, err
	} else if i := slices.IndexFunc(spare, (*key).isOurs); i >= 0 {
		return spare[i], nil
	}
	stock, err := t.storedKeys(stockHandle, stockHandle)
	if err != nil {
		return nil, err
	} else if len(stock) == 0 || !stock[0].signsQuotes() {
		return nil, ErrNoAK
	}
	return stock[0], nil
}

// enrolledAK is the key that DerivedAK names, or nil.
func (t *TPM) enrolledAK() *key {
	if t.DerivedAK == "" {
		return nil
	} else if ak, err := t.derive(tpm2.TPMRHEndorsement, akTemplate); err == nil && ak.fingerprint() == t.DerivedAK {
		return ak
	}
	return nil
}

// attestationKey stores nothing. Only the owner can store a key, so a TPM that has none derives one.
func (t *TPM) attestationKey() (*key, error) {
	if ak := t.enrolledAK(); ak != nil {
		return ak, nil
	}
	ak, err := t.storedAK()
	if errors.Is(err, ErrNoAK) {
		if ak, err = t.derive(tpm2.TPMRHEndorsement, akTemplate); isClosed(err) {
			return nil, fmt.Errorf("%w; nor can it derive one, since %w", ErrNoAK, err)
		}
	}
	return ak, err
}

// AKPlan says where a TPM's attestation key is, or would come from.
type AKPlan struct {
	// Stored is its handle, or zero.
	Stored tpm2.TPMHandle
	// Derived, unless nil, says why none can be stored, so that it is derived at each boot.
	Derived error
}

// Missing reports whether an enrolment would make a key.
func (p AKPlan) Missing() bool { return p.Stored == 0 && p.Derived == nil }

// PlanAK changes nothing. It fails if the TPM can have no attestation key.
func (t *TPM) PlanAK() (AKPlan, error) {
	if t.enrolledAK() != nil {
		return AKPlan{Derived: errors.New("the node has enrolled with a derived one")}, nil
	}
	ak, err := t.storedAK()
	if err == nil {
		return AKPlan{Stored: ak.handle}, nil
	} else if !errors.Is(err, ErrNoAK) {
		return AKPlan{}, err
	}
	owner := t.open(tpm2.TPMRHOwner)
	if !isClosed(owner) {
		return AKPlan{}, owner
	} else if err := t.open(tpm2.TPMRHEndorsement); err != nil {
		return AKPlan{}, fmt.Errorf("no attestation key can be made: %w; and %w. One of the two will do", owner, err)
	}
	return AKPlan{Derived: owner}, nil
}

// EnsureAK returns the attestation key as PEM. It creates that key if it is missing, and sets DerivedAK if it is derived.
func (t *TPM) EnsureAK() (string, error) {
	plan, err := t.PlanAK()
	if err != nil {
		return "", err
	}
	strangers := false
	if plan.Stored != 0 {
		if strangers, err = t.hasStrangersAK(); err != nil {
			return "", err
		}
	}
	if plan.Derived != nil || (strangers && isClosed(t.open(tpm2.TPMRHOwner))) {
		derived, err := t.derive(tpm2.TPMRHEndorsement, akTemplate)
		if err != nil {
			return "", fmt.Errorf("deriving the attestation key: %w", err)
		}
		t.DerivedAK = derived.publicAK().Fingerprint
	} else if plan.Missing() || strangers {
		if err := t.createAK(); err != nil {
			return "", fmt.Errorf("creating the attestation key: %w", err)
		}
	}
	ak, err := t.AK()
	return ak.PEM, err
}

// PublicAK is the public half of an attestation key.
type PublicAK struct{ PEM, Fingerprint string }

func (k *key) publicAK() PublicAK {
	return PublicAK{string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: k.der})), k.fingerprint()}
}

func (k *key) fingerprint() string { return fmt.Sprintf("sha256:%x", sha256.Sum256(k.der)) }

// AK returns the key that would sign a quote. It stores nothing.
func (t *TPM) AK() (PublicAK, error) {
	ak, err := t.attestationKey()
	if err != nil {
		return PublicAK{}, err
	}
	return ak.publicAK(), nil
}

// hasStrangersAK reports whether the stored key has a password, which only a try can show.
func (t *TPM) hasStrangersAK() (bool, error) {
	ak, err := t.storedAK()
	if err == nil && !ak.isOurs() {
		_, err = t.quote(ak, nil)
	}
	if errors.Is(err, tpm2.TPMRCAuthFail) || errors.Is(err, tpm2.TPMRCBadAuth) {
		return true, nil
	} else if err != nil {
		return false, fmt.Errorf("trying the key at %#x: %w", uint32(stockHandle), err)
	}
	return false, nil
}

// createAK stores a primary key, which needs no endorsement key above it. Its template is
// random and then forgotten, so that clearing the TPM ends the key for good.
func (t *TPM) createAK() error {
	if err := t.open(tpm2.TPMRHOwner); err != nil {
		return err
	}
	template := akTemplate
	template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgRSA, &tpm2.TPM2BPublicKeyRSA{Buffer: bytes.Repeat([]byte(rand.Text()), 16)[:256]})
	ak, err := t.derive(tpm2.TPMRHEndorsement, template)
	if isClosed(err) {
		ak, err = t.derive(tpm2.TPMRHOwner, template)
	}
	if err != nil {
		return err
	}
	return t.with(ak, func(loaded tpm2.AuthHandle) error {
		for at, next := stockHandle, firstSpare; ; at, next = next, next+1 {
			_, err := tpm2.EvictControl{Auth: tpm2.TPMRHOwner, ObjectHandle: tpm2.NamedHandle{Handle: loaded.Handle, Name: loaded.Name}, PersistentHandle: at}.Execute(t)
			if errors.Is(err, tpm2.TPMRCNVSpace) {
				return errors.New(`the TPM has no room for another key; "tpm2_getcap handles-persistent" lists those that it has`)
			} else if !errors.Is(err, tpm2.TPMRCNVDefined) || at == lastSpare {
				return err
			}
		}
	})
}
