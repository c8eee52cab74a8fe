package enroll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/ek"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/fleet"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/kube"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// examine deals with a node's claim about its TPM. It gives what to record, which is
// nil if no claim counts, or else the answer that ends this request.
func (s *Server) examine(ctx context.Context, spec v1alpha1.Enrollment, req pin.RegisterRequest, key evidence.AK, id string) (*v1alpha1.Endorsement, *answer) {
	if req.Endorsement == nil || spec.TrustsFirstUse() {
		return nil, nil
	}
	claim, err := ek.Parse(req.Endorsement, key)
	if err != nil {
		return nil, refuse(http.StatusBadRequest, err.Error())
	}
	// Certificates are large, so they are kept only with a proof.
	record := &v1alpha1.Endorsement{EK: claim.Record.EK}
	if banned := ek.Ban(spec, record.EK); banned != nil {
		return nil, refuse(http.StatusForbidden, banned.Message)
	}
	if claim.Flaw != "" {
		record.Failure, record.Detail = v1alpha1.ReasonUnsuitableKey, "This key's quotes would prove nothing: "+claim.Flaw+"."
		return record, nil
	}

	shared, err := s.challengeKey(ctx)
	if err != nil {
		return nil, refuse(http.StatusServiceUnavailable, err.Error())
	}
	if req.Proof == nil {
		challenge, err := claim.Challenge(shared, id, time.Now())
		if err != nil {
			return nil, refuse(http.StatusBadRequest, err.Error())
		}
		return nil, &answer{http.StatusOK, pin.RegisterAnswer{Status: "challenge", Challenge: challenge}}
	}
	if record.Proven, err = claim.Check(shared, id, req.Proof, time.Now()); err != nil {
		return nil, refuse(http.StatusBadRequest, err.Error())
	} else if record.Proven {
		record.Certificates = claim.Record.Certificates
	} else {
		record.Failure = v1alpha1.ReasonActivationFailed
		record.Detail = fmt.Sprintf("The node could not show that this key is in the TPM whose endorsement key, %s, it presented.", record.EK)
	}
	return record, nil
}

// standing is the endorsement that counts for a key: the one that this request brings, or
// the one on record. stored and m are empty if there is none.
//
// Anyone who knows the public key can file it first, fail in its name, or prove it with an
// endorsement key made in software. And a node cannot take back a proof by leaving it out.
func standing(spec v1alpha1.Enrollment, brought *v1alpha1.Endorsement, stored *v1alpha1.AttestationKey, m *v1alpha1.Machine, key v1alpha1.Fingerprint) *v1alpha1.Endorsement {
	recorded, now := stored.Spec.Endorsement, time.Now()
	proven, before := ek.ProvenEK(brought), ek.ProvenEK(recorded)
	bound := m.BoundTo(key) || (stored.UID != "" && !kube.FromNode(stored))
	if m.BoundTo(key) {
		before = cmp.Or(m.Status.Binding.EK, before)
	}
	better := proven != "" && ek.Trusted(spec, brought, now) && !ek.Trusted(spec, recorded, now)
	var wins bool
	switch {
	case before == "":
		wins = better || !bound
	case proven == before:
		wins = better || ek.ProvenEK(recorded) == "" || len(brought.Certificates) > len(recorded.Certificates)
	default:
		wins = better && !bound
	}
	if wins {
		return brought
	}
	return recorded
}

// challengeKey reads the one Secret that this server may.
func (s *Server) challengeKey(ctx context.Context) ([]byte, error) {
	var secret corev1.Secret
	if err := s.Client.Get(ctx, s.Client.Key(component.ChallengeSecret), &secret); err != nil {
		return nil, fmt.Errorf("reading the key for challenges: %w", err)
	}
	if key := secret.Data[fleet.SessionKeyField]; len(key) >= 32 {
		return key, nil
	}
	return nil, errors.New("the Secret " + component.ChallengeSecret + " holds no key")
}
