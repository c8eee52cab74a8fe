package agent

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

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
	s, err := c.attested(ctx, t, settings)
	if err != nil {
		return err
	}
	_, err = send(ctx, c, http.MethodPost, kbs.RotationPath+settings.Path, new(key.Prove(kbs.ConfirmPurpose, s.challenge.Nonce, json.RawMessage("{}"))))
	return err
}

func refusedWith(err error, status int) bool {
	refused, ok := errors.AsType[*RefusedError](err)
	return ok && refused.Status == status
}
