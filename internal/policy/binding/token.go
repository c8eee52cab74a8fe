package binding

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// Token is a join token as it is stored, which is without its secret.
type Token struct {
	// Hash is the SHA-256 of the whole token.
	Hash    v1alpha1.Digest `json:"hash"`
	Expires time.Time       `json:"expires"`
	// Uses, unless zero, is how many Machines it binds. Only then is UsedBy kept: a short digest of each one's id.
	Uses   int               `json:"uses,omitempty"`
	UsedBy []v1alpha1.Digest `json:"usedBy,omitempty"`
	// Labels go on each Machine that it makes.
	Labels map[string]string `json:"labels,omitempty"`
}

const remedy = `boot the node with a new config from "tec ignition"`

// ErrNoToken is the same for a token that is missing, wrong or revoked.
var ErrNoToken = errors.New("this node has no valid join token: it never had one, or it has been revoked; " + remedy)

func mark(machineID string) v1alpha1.Digest { return boot.Sum([]byte(machineID))[:16] }

// Is reports whether a node has presented this token. t may be nil.
func (t *Token) Is(presented string) bool {
	return t != nil && subtle.ConstantTimeCompare([]byte(boot.Sum([]byte(presented))), []byte(t.Hash)) == 1
}

// Admits says why the token does not bind that Machine now, or is nil. t may be nil.
func (t *Token) Admits(machineID string, now time.Time) error {
	switch {
	case t == nil:
		return ErrNoToken
	case !now.Before(t.Expires):
		return fmt.Errorf("this node's join token expired at %s; %s", t.Expires.UTC().Format(time.RFC3339), remedy)
	case t.Uses > 0 && len(t.UsedBy) >= t.Uses && !slices.Contains(t.UsedBy, mark(machineID)):
		return fmt.Errorf("this node's join token is used up, having admitted %d; %s", t.Uses, remedy)
	}
	return nil
}

// Spend counts one use for the Machine, however often it is asked to, and reports whether that changed anything.
func (t *Token) Spend(machineID string) bool {
	if t.Uses == 0 || slices.Contains(t.UsedBy, mark(machineID)) {
		return false
	}
	t.UsedBy = append(t.UsedBy, mark(machineID))
	return true
}
