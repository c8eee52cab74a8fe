package enroll

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/install/component"
	"github.com/tecoperator/tec-operator/internal/policy/release"
	"github.com/tecoperator/tec-operator/internal/server/httpd"
	"github.com/tecoperator/tec-operator/internal/server/index"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// voucherLifetime leaves a slow TPM the time to prove its endorsement key.
const voucherLifetime = 10 * time.Minute

// ReferralHandler is the broker's route for a node with a new TPM. Only a broker can tell a disk's token from a forgery,
// and only the registration server stores keys, so the node carries a voucher from one to the other.
// A stranger's request is answered from memory, and alike whether or not the Machine exists.
func (s *Server) ReferralHandler(ix *index.Index) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), apiTimeout)
		defer cancel()
		var req pin.ReferralRequest
		if bad := httpd.ReadJSON(w, r, httpd.MaxBody, &req); bad != nil {
			reply[pin.Referral](w, nil, finalError{errors.New(bad.Message), bad.Status})
			return
		}
		referral, err := s.refer(ctx, ix, req)
		reply(w, referral, err)
	})
}

func (s *Server) refer(ctx context.Context, ix *index.Index, req pin.ReferralRequest) (*pin.Referral, error) {
	if _, err := ix.SessionKey(); err != nil {
		return nil, fmt.Errorf("the broker is not ready: %w", err)
	}
	var key v1alpha1.Fingerprint
	if req.AttestationKey != "" {
		parsed, err := evidence.ParseAKPEM(req.AttestationKey)
		if err != nil {
			return nil, finalError{err, http.StatusBadRequest}
		}
		key = parsed.Fingerprint()
	}
	id, generation, ok := kbs.ParseKeyPath(req.Path)
	if !ok {
		return nil, finalError{fmt.Errorf("%.100q is not the path of a disk key", req.Path), http.StatusBadRequest}
	}
	machines := ix.Gather(release.Input{ID: id, Generation: v1alpha1.KeyGeneration(generation)}, "").Machines
	if key != "" && slices.ContainsFunc(machines, func(m release.Machine) bool { return m.Chose(key) }) {
		return &pin.Referral{Bound: true}, nil
	} else if req.Token == "" {
		return &pin.Referral{}, nil
	}
	token, err := pin.ParseToken([]byte(req.Token))
	if err != nil {
		return nil, finalError{err, http.StatusBadRequest}
	}
	switch i := slices.IndexFunc(machines, func(m release.Machine) bool { return madeFor(token, m) }); {
	case i < 0:
		return nil, finalError{fmt.Errorf("this disk's token was not made with a key that machine %.64q has now", id), http.StatusForbidden}
	case machines[i].State().Revoked || machines[i].State().VTPM != "":
		return nil, finalError{fmt.Errorf("%s is revoked, or bound to a confidential VM, so it takes no new TPM", machines[i].Name), http.StatusForbidden}
	}
	config, err := s.pinConfig(ctx, ix.Spec(), id)
	if err != nil {
		return nil, err
	} else if config.AttestationKey == nil {
		return nil, errors.New("the TrustedExecutionCluster has no spec.publicAttestationKeyRegisterAddr")
	}
	secret, err := s.listSecret(ctx, component.ChallengeSecret)
	if err != nil {
		return nil, err
	}
	shared, err := challengeKeyIn(secret)
	return &pin.Referral{Registration: &config.AttestationKey.Registration, Voucher: voucher(shared, id, key, time.Now().Add(voucherLifetime).Unix())}, err
}

// madeFor reports whether the token was sealed with a key that the Machine has on record.
func madeFor(token *pin.Token, m release.Machine) bool {
	sum := m.Stored.Checksum()
	if sum == "" || m.DeletionTimestamp != nil || !slices.ContainsFunc(m.KeyRecords(), func(r v1alpha1.KeyRecord) bool { return r.Checksum == sum }) {
		return false
	}
	passphrase, err := token.Open(m.Stored)
	clear(passphrase)
	return err == nil
}

func voucher(shared []byte, machineID string, key v1alpha1.Fingerprint, expires int64) *pin.Proof {
	mac := hmac.New(sha256.New, shared)
	fmt.Fprintf(mac, "disk shown: %d %s %q", expires, key, machineID)
	return &pin.Proof{Secret: mac.Sum(nil), Expires: expires}
}

// checkVoucher gives the answer that ends a request with a bad one. given may be nil.
func (s *Server) checkVoucher(ctx context.Context, given *pin.Proof, machineID string, key v1alpha1.Fingerprint) *answer {
	if given == nil {
		return nil
	}
	shared, err := s.challengeKey(ctx)
	if err != nil {
		return refuse(http.StatusServiceUnavailable, err.Error())
	} else if time.Now().Unix() > given.Expires || !hmac.Equal(given.Secret, voucher(shared, machineID, key, given.Expires).Secret) {
		return refuse(http.StatusForbidden, "the voucher has expired, or is not a broker's for this key and this Machine")
	}
	return nil
}
