package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/tecoperator/tec-operator/internal/node/tpm"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

const maxChainFile = 32 << 10

// Activator is a TPM that can answer a challenge.
type Activator func(*pin.Challenge) ([]byte, error)

// Enrol sends the attestation key to the registration URL, and answers the challenge if one comes.
func (c *Client) Enrol(ctx context.Context, req pin.RegisterRequest, activate Activator) (pin.RegisterAnswer, error) {
	for {
		var answer pin.RegisterAnswer
		body, err := send(ctx, c, http.MethodPut, "", &req)
		if err != nil {
			return answer, err
		}
		_ = json.Unmarshal(body, &answer) // any 2xx is a success
		if answer.Challenge == nil || req.Endorsement == nil || req.Proof != nil {
			return answer, nil
		}
		req.Proof = &pin.Proof{Expires: answer.Challenge.Expires}
		if req.Proof.Secret, err = activate(answer.Challenge); err != nil {
			return answer, err
		}
	}
}

// register enrols this TPM. waiting says that the key needs an administrator.
func (a *agent) register(ctx context.Context, settings pin.Settings, to pin.Registration, ak string) (waiting bool, err error) {
	t, err := a.openTPM()
	if err != nil {
		return false, err
	}
	defer t.Close()
	req, activate, err := a.registration(t, to, ak)
	if err != nil {
		return false, err
	}
	err = a.retry(ctx, settings, []pin.Server{to.Server}, func(c *Client) error {
		answer, err := c.Enrol(ctx, req, activate)
		if waiting = answer.Waiting; answer.Message != "" {
			a.say("%s: %s", to.URL, answer.Message)
		}
		return err
	})
	return waiting, err
}

// registration is the request for this TPM, and what answers its challenge. If the TPM cannot describe itself it goes on
// as a stock node, and the server decides whether that will do.
func (a *agent) registration(t *tpm.TPM, to pin.Registration, ak string) (req pin.RegisterRequest, _ Activator, _ error) {
	given, err := readChain(a.chainPath)
	if err != nil {
		return req, nil, fmt.Errorf("TEC_EK_CHAIN: %w", err)
	}
	req = pin.RegisterRequest{AttestationKey: ak, UUID: to.UUID}
	if req.Endorsement, err = t.Endorsement(); errors.Is(err, tpm.ErrSilent) {
		return req, nil, err
	} else if err != nil {
		req.Endorsement = nil
		a.say("registering without proof of the TPM: %v", err)
	} else {
		fleets, _ := certs.ReadPEM([]byte(to.EKChain)) // the config has been checked
		req.Endorsement.Intermediates = slices.Concat(given.DER(), fleets.DER(), req.Endorsement.Intermediates)
	}
	// An empty proof lets the server put the failure where the administrator looks.
	return req, func(challenge *pin.Challenge) ([]byte, error) {
		secret, err := t.Activate(challenge)
		if errors.Is(err, tpm.ErrSilent) {
			return nil, err
		} else if err != nil {
			a.say("%v", err)
		}
		return secret, nil
	}, nil
}

// readChain reads a PEM file, if one is named.
func readChain(path string) (certs.Bundle, error) {
	if path == "" {
		return nil, nil
	}
	content, err := text.ReadFile(path, maxChainFile)
	if err != nil {
		return nil, err
	}
	chain, err := certs.ReadPEM(content)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return chain, nil
}

func (a *agent) ek() ([]byte, error) {
	t, err := a.openTPM()
	if err != nil {
		return nil, err
	}
	defer t.Close()
	fingerprint, err := t.EKFingerprint()
	return []byte(fingerprint + "\n"), err
}
