package pin

import (
	"encoding/json"
	"fmt"
)

// Plan is a broker's word on which key a node should use.
type Plan struct {
	Path     string `json:"path"`
	Checksum string `json:"checksum"`
	// Staged is set while the broker waits for the node to confirm that key.
	Staged bool `json:"staged,omitempty"`
	// Succession is a staged key's own word on which key it replaces.
	Succession []byte `json:"succession,omitempty"`
	// Servers are for a staged key's token.
	Servers []Server `json:"servers,omitempty"`
	// Recipients, if any, are the age public keys for the node's recovery copy.
	Recipients []string `json:"recipients,omitempty"`
	// Volume is the identity that the Machine has on record, if any.
	Volume string `json:"volume,omitempty"`
	// WithCopy replaces the plan for an agent that stores that copy before it confirms. Earlier
	// agents do not know the field, and wait until a backup has the staged key.
	WithCopy *Plan `json:"withRecoveryCopy,omitempty"`
	// NeedsCopy is set by ParsePlan on such a replacement.
	NeedsCopy bool `json:"-"`
}

// ParsePlan reads and checks one.
func ParsePlan(body []byte) (plan Plan, err error) {
	if err = json.Unmarshal(body, &plan); err == nil && plan.WithCopy != nil {
		plan = *plan.WithCopy
		plan.WithCopy, plan.NeedsCopy = nil, true
	}
	if err == nil && plan.Staged {
		err = (&Settings{Servers: plan.Servers, Path: plan.Path}).clean()
	}
	if err != nil {
		return plan, fmt.Errorf("the rotation plan is not valid: %w", err)
	}
	return plan, nil
}
