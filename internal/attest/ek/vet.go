package ek

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// Objection is why a key waits.
type Objection struct {
	Reason  v1alpha1.Reason
	Message string
}

func object(reason v1alpha1.Reason, format string, args ...any) *Objection {
	return &Objection{reason, fmt.Sprintf(format, args...)}
}

// Fingerprints cleans a list of endorsement keys as it was typed.
func Fingerprints(typed []v1alpha1.TypedDigest) sets.Set[v1alpha1.Fingerprint] {
	set := make(sets.Set[v1alpha1.Fingerprint], len(typed))
	for _, one := range typed {
		if digest, err := boot.ParseDigest(string(one)); err == nil {
			set.Insert(v1alpha1.Fingerprint("sha256:" + digest))
		}
	}
	return set
}

// Ban objects to a banned endorsement key. Nothing overrides it.
func Ban(spec v1alpha1.Enrollment, ek v1alpha1.Fingerprint) *Objection {
	if ek == "" || !Fingerprints(spec.BannedEKs).Has(ek) {
		return nil
	}
	return object(v1alpha1.ReasonEKBanned, "%s", BanMessage(ek))
}

// BanKey objects to an attestation key whose TPM is banned, going by its own record or
// by its Machine's.
func BanKey(spec v1alpha1.Enrollment, m *v1alpha1.Machine, key v1alpha1.Fingerprint, e *v1alpha1.Endorsement) *Objection {
	if banned := Ban(spec, ProvenEK(e)); banned != nil || !m.BoundTo(key) {
		return banned
	}
	return Ban(spec, m.Status.Binding.EK)
}

// BanMessage explains a ban.
func BanMessage(ek v1alpha1.Fingerprint) string {
	return fmt.Sprintf("This TPM's endorsement key, %s, is banned. If that is a mistake, take it out of spec.enrollment.bannedEKs.", ek)
}

// Vet says why a key that came from a node may not be bound without an administrator,
// or gives nil. e is nil if the node made no claim about its TPM.
func Vet(spec v1alpha1.Enrollment, e *v1alpha1.Endorsement, now time.Time) *Objection {
	switch {
	case spec.TrustsFirstUse():
		return nil
	case e != nil && e.Failure != "":
		return object(e.Failure, "%s", e.Detail)
	case spec.Mode != v1alpha1.EnrollEndorsed:
		return object(v1alpha1.ReasonNeedsAdministrator, "Enrolment is manual.")
	case e == nil || !e.Proven:
		return object(v1alpha1.ReasonNotEndorsed, "Nothing shows that this key is in a TPM: it is a software key, or a stock node's, which cannot prove that.")
	case Fingerprints(spec.AllowedEKs).Has(e.EK):
		return nil
	case len(e.Certificates) == 0:
		return object(v1alpha1.ReasonNoEKCertificate, "The TPM has no certificate, and its endorsement key, %s, is not in spec.enrollment.allowedEKs.", e.EK)
	}
	if err := verifyChain(e.Certificates, authorities(spec), now); err != nil {
		return object(v1alpha1.ReasonUnknownCA, "The certificate of the endorsement key %s does not lead to one in spec.enrollment.endorsementCAs: %v.", e.EK, err)
	}
	return nil
}

func authorities(spec v1alpha1.Enrollment) *x509.CertPool {
	roots := x509.NewCertPool() // never nil, which would mean the system's
	for _, bundle := range spec.EndorsementCAs {
		roots.AppendCertsFromPEM(pin.Certificates([]byte(bundle)))
	}
	return roots
}

func certified(spec v1alpha1.Enrollment, e *v1alpha1.Endorsement, now time.Time) bool {
	return ProvenEK(e) != "" && len(e.Certificates) > 0 && verifyChain(e.Certificates, authorities(spec), now) == nil
}

// Trusted reports whether e is a proof by an endorsement key that the administrator vouches
// for. Anyone can make any other proof, for any attestation key, in software.
func Trusted(spec v1alpha1.Enrollment, e *v1alpha1.Endorsement, now time.Time) bool {
	return Fingerprints(spec.AllowedEKs).Has(ProvenEK(e)) || certified(spec, e, now)
}

// ProvenEK is the endorsement key that answered the challenge for an attestation key, or "".
func ProvenEK(e *v1alpha1.Endorsement) v1alpha1.Fingerprint {
	if e == nil || !e.Proven {
		return ""
	}
	return e.EK
}

// Gaps lists what the settings leave open, or get wrong.
func Gaps(spec v1alpha1.Enrollment) (gaps []string) {
	if spec.TrustsFirstUse() {
		gaps = append(gaps, "attestation keys are trusted on first use, so nothing shows that one is in a TPM (enrollment.mode)")
	}
	if i := slices.IndexFunc(spec.EndorsementCAs, func(bundle string) bool { return len(pin.Certificates([]byte(bundle))) == 0 }); i >= 0 {
		gaps = append(gaps, fmt.Sprintf("entry %d of enrollment.endorsementCAs holds no PEM certificate, and vouches for nothing", i+1))
	}
	return gaps
}
