package enroll

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/ek"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/policy/binding"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// examine deals with a node's claim about its TPM. It gives what to record, which is
// nil if no claim counts, or else the answer that ends this request.
func (s *Server) examine(ctx context.Context, spec *v1alpha1.Enrollment, req pin.RegisterRequest, key evidence.AK, id string) (*v1alpha1.Endorsement, *answer) {
	if req.Endorsement == nil {
		return nil, nil
	}
	claim, err := ek.Parse(req.Endorsement, key)
	if err != nil && (spec.Mode == v1alpha1.EnrollToken || spec.Mode == v1alpha1.EnrollFirstUse) {
		s.Log.Warn("ignoring a claim about a TPM, which this mode does not need", "machine", id, "error", err)
		return nil, nil
	} else if err != nil {
		return nil, refuse(http.StatusBadRequest, err.Error())
	}
	// Certificates are large, so they are kept only with a proof.
	record := &v1alpha1.Endorsement{EK: claim.Record.EK}
	if banned := binding.ListOf(spec.BannedEKs).Ban(record.EK); banned != nil {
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
		record.Certificates, record.Detail = claim.Record.Certificates, claim.Record.Detail
	} else {
		record.Failure = v1alpha1.ReasonActivationFailed
		record.Detail = fmt.Sprintf("The node could not show that this key is in the TPM whose endorsement key, %s, it presented.", record.EK)
	}
	return record, nil
}

// challengeKey reads the one Secret that this server may.
func (s *Server) challengeKey(ctx context.Context) ([]byte, error) {
	var secret corev1.Secret
	if err := s.Client.Get(ctx, s.Client.Key(component.ChallengeSecret), &secret); err != nil {
		return nil, fmt.Errorf("reading the key for challenges: %w", err)
	}
	return challengeKeyIn(&secret)
}

func challengeKeyIn(secret *corev1.Secret) ([]byte, error) {
	if key := secret.Data[component.RandomKeyField]; len(key) >= 32 {
		return key, nil
	}
	return nil, errors.New("the Secret " + component.ChallengeSecret + " holds no key")
}
