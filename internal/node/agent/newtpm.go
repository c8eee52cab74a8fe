package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/tecoperator/tec-operator/internal/node/tpm"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// refileAfter is how long a key that waits goes without being filed again.
const refileAfter = time.Minute

// Refer asks a broker whether a key is new to a disk's Machine, and where to file it.
func (c *Client) Refer(ctx context.Context, req pin.ReferralRequest) (referral pin.Referral, _ error) {
	body, err := send(ctx, c, http.MethodPost, pin.ReferralPath, &req)
	if err != nil {
		return referral, err
	}
	return referral, json.Unmarshal(body, &referral)
}

// newcomer files the key of a TPM that its disk's Machine does not know, as on a new mainboard.
type newcomer struct {
	*agent
	token *pin.Token
	// waits is set once a broker has recognised the disk, so that only an administrator is missing.
	waits bool
	// outcome is what the console says of the last filing.
	outcome error
	filed   time.Time
}

// explain gives the error to show for a broker's refusal. If the TPM is the cause, it files that TPM's key.
func (n *newcomer) explain(ctx context.Context, t *tpm.TPM, broker *Client, refused error) error {
	ak, err := t.AK()
	if err != nil && !errors.Is(err, tpm.ErrNoAK) {
		return refused
	}
	// The token stays here unless it is needed. A Trustee, a standby and an earlier release refer nobody.
	req := pin.ReferralRequest{Path: n.token.Path, AttestationKey: ak.PEM}
	if referral, err := broker.Refer(ctx, req); err != nil || referral.Bound {
		return refused
	} else if n.outcome != nil && time.Since(n.filed) < refileAfter {
		return n.outcome
	}
	req.Token = n.token.Compact
	referral, err := broker.Refer(ctx, req)
	if err != nil {
		return fmt.Errorf("%w; nor can this TPM be filed as a new one: %s", refused, err.Error())
	}
	// A TPM that has a Machine may be looking at a stray disk. It keeps its key, and its boot is not held up.
	var cause string
	if _, attested := errors.AsType[attestedError](refused); attested {
		cause = refused.Error() + " In short, "
	} else {
		n.waits = true
		if ak.PEM, err = t.EnsureAK(); err == nil && ak.PEM != req.AttestationKey {
			req.AttestationKey = ak.PEM
			referral, err = broker.Refer(ctx, req)
		}
	}
	var said string
	if err == nil {
		said, err = n.file(ctx, t, referral)
	}
	if err != nil {
		return fmt.Errorf("%sthis TPM's key is not approved for this disk, and cannot be filed: %w", cause, err)
	}
	n.outcome, n.filed = errors.New(cause+said), time.Now()
	return n.outcome
}

// file gives what to tell the person at the console. The fingerprint is the TPM's word, and no server's.
func (n *newcomer) file(ctx context.Context, t *tpm.TPM, referral pin.Referral) (string, error) {
	to := referral.Registration
	if to == nil {
		return "", errors.New("the broker names no registration server")
	}
	ak, err := t.AK()
	if err != nil {
		return "", err
	}
	req, activate, err := n.registration(t, *to, ak.PEM)
	if err != nil {
		return "", err
	}
	c, err := NewClient(to.Server)
	if err != nil {
		return "", err
	}
	defer c.Close()
	req.Voucher = referral.Voucher
	answer, err := c.Enrol(ctx, req, activate)
	if err != nil {
		return "", fmt.Errorf("%s: %w", to.URL, err)
	}
	return fmt.Sprintf("this TPM's key %s is not approved for this disk; %s", ak.Fingerprint, answer.Message), nil
}
