package agent

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// Quoter is a TPM.
type Quoter interface {
	Quote(data []byte) (kbs.TPMEvidence, error)
}

// Session is one exchange with a broker.
type Session struct {
	client    *Client
	key       *ecdsa.PrivateKey
	challenge kbs.Challenge
}

// Unlock attests and fetches the disk key.
func (c *Client) Unlock(ctx context.Context, t Quoter, settings pin.Settings) (kbs.DiskKey, error) {
	for attempt := 1; ; attempt++ {
		s, err := c.attested(ctx, t, settings)
		if err != nil {
			return kbs.DiskKey{}, err
		}
		key, err := s.Key(ctx, settings.Path)
		// A 401 here asks for one fresh exchange: approvals changed during this one.
		if refused, ok := errors.AsType[*RefusedError](err); !ok || refused.Status != http.StatusUnauthorized || attempt == 2 {
			if err != nil {
				err = attestedError{err}
			}
			return key, err
		}
	}
}

// attestedError comes after the broker has accepted the TPM and its boot.
type attestedError struct{ error }

func (e attestedError) Unwrap() error { return e.error }

func (c *Client) attested(ctx context.Context, t Quoter, settings pin.Settings) (*Session, error) {
	s, err := c.Auth(ctx)
	if err != nil {
		return nil, err
	}
	answer, err := s.Answer(t)
	if err != nil {
		return nil, err
	}
	for _, server := range settings.Servers {
		answer.Evidence.Primary.Host.Brokers = append(answer.Evidence.Primary.Host.Brokers, strings.TrimRight(server.URL, "/"))
	}
	if settings.InitData != nil {
		answer.InitData = &kbs.InitData{Format: "toml", Body: *settings.InitData}
	}
	return s, s.Attest(ctx, answer)
}

// Auth asks for a challenge.
func (c *Client) Auth(ctx context.Context) (*Session, error) {
	answer, err := send(ctx, c, http.MethodPost, kbs.BasePath+"/auth", &kbs.AuthRequest{
		Version: kbs.Version, TEE: kbs.TEETPM,
		ExtraParams: json.RawMessage(`{"supported-hash-algorithms":["sha256","sha384","sha512"]}`),
	})
	if err != nil {
		return nil, err
	}
	s := &Session{client: c}
	if json.Unmarshal(answer, &s.challenge) != nil || s.challenge.Nonce == "" {
		return nil, errors.New("its answer is not a challenge; is this a key broker?")
	}
	s.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return s, err
}

// Answer has the TPM quote the challenge and this session's key.
func (s *Session) Answer(t Quoter) (*kbs.AttestRequest, error) { return s.answer(t, "") }

func (s *Session) answer(t Quoter, additional string) (*kbs.AttestRequest, error) {
	hash, err := s.challenge.Hash()
	if err != nil {
		return nil, err
	}
	public, err := s.key.PublicKey.ECDH()
	if err != nil {
		return nil, err
	}
	req := &kbs.AttestRequest{RuntimeData: kbs.RuntimeData{Nonce: s.challenge.Nonce, Key: kbs.NewPublicKey(public)}}
	req.Evidence.Additional = additional
	req.Evidence.Primary, err = t.Quote(kbs.Fit(kbs.ReportData(hash, req.RuntimeData, additional), 32))
	return req, err
}

// Attest sends the answer.
func (s *Session) Attest(ctx context.Context, answer *kbs.AttestRequest) error {
	_, err := send(ctx, s.client, http.MethodPost, kbs.BasePath+"/attest", answer)
	return err
}

// Key fetches and decrypts a disk key.
func (s *Session) Key(ctx context.Context, path string) (kbs.DiskKey, error) {
	answer, err := send[struct{}](ctx, s.client, http.MethodGet, kbs.BasePath+"/resource/"+path, nil)
	if err != nil {
		return kbs.DiskKey{}, err
	}
	jwe, err := jose.ParseEncryptedJSON(string(answer), []jose.KeyAlgorithm{jose.ECDH_ES_A256KW}, []jose.ContentEncryption{jose.A256GCM})
	if err != nil {
		return kbs.DiskKey{}, errors.New("its answer is not a JWE for this session")
	}
	resource, err := jwe.Decrypt(s.key)
	if err != nil {
		return kbs.DiskKey{}, errors.New("its answer does not decrypt with this session's key")
	}
	key, err := kbs.ParseDiskKey(resource)
	if err != nil {
		return kbs.DiskKey{}, fmt.Errorf("the resource is not a disk key: %w", err)
	}
	return key, nil
}

// Plan asks which key the node should use. key is the one at settings.Path, and the answer
// counts only if its sender holds that too.
func (c *Client) Plan(ctx context.Context, t Quoter, settings pin.Settings, key kbs.DiskKey) (pin.Plan, error) {
	s, err := c.attested(ctx, t, settings)
	if err != nil {
		return pin.Plan{}, err
	}
	answer, err := send[struct{}](ctx, c, http.MethodGet, kbs.RotationPath+settings.Path, nil)
	if err != nil {
		return pin.Plan{}, err
	}
	var proven kbs.Proven
	if json.Unmarshal(answer, &proven) != nil || !key.Proves(kbs.PlanPurpose, s.challenge.Nonce, proven) {
		return pin.Plan{}, errors.New("its rotation plan was not made with this disk's key")
	}
	return pin.ParsePlan(proven.Body)
}

// Confirm tells the broker that the disks open with this key, the one at settings.Path.
func (c *Client) Confirm(ctx context.Context, t Quoter, settings pin.Settings, key kbs.DiskKey) error {
	return c.tell(ctx, t, settings, key, kbs.RotationPath, kbs.ConfirmPurpose, json.RawMessage("{}"))
}

// ReportVolume tells the broker which volume this key has opened.
func (c *Client) ReportVolume(ctx context.Context, t Quoter, settings pin.Settings, key kbs.DiskKey, identity string) error {
	body, _ := json.Marshal(kbs.VolumeReport{Identity: identity}) //nolint:errchkjson // our own plain struct
	return c.tell(ctx, t, settings, key, kbs.VolumePath, kbs.VolumePurpose, body)
}

func (c *Client) tell(ctx context.Context, t Quoter, settings pin.Settings, key kbs.DiskKey, route string, purpose kbs.Purpose, body json.RawMessage) error {
	s, err := c.attested(ctx, t, settings)
	if err == nil {
		_, err = send(ctx, c, http.MethodPost, route+settings.Path, new(key.Prove(purpose, s.challenge.Nonce, body)))
	}
	return err
}

// Running attests as a node that has left its initramfs.
func (c *Client) Running(ctx context.Context, t Quoter, request kbs.NodeRequest) (answer kbs.NodeAnswer, _ error) {
	s, err := c.Auth(ctx)
	if err != nil {
		return answer, err
	}
	covered, _ := json.Marshal(request) //nolint:errchkjson // our own plain struct
	quoted, err := s.answer(t, string(covered))
	if err != nil {
		return answer, err
	}
	body, err := send(ctx, c, http.MethodPost, kbs.NodePath, quoted)
	if err != nil {
		return answer, err
	}
	err = json.Unmarshal(body, &answer)
	return answer, err
}

func refusedWith(err error, status int) bool {
	refused, ok := errors.AsType[*RefusedError](err)
	return ok && refused.Status == status
}
