package trustee

import (
	"context"
	"crypto/rand"
	_ "embed"
	"strings"
)

var (
	//go:embed attestation.rego
	attestationPolicy string
	//go:embed resource.rego
	resourcePolicy string
)

// newEpoch installs both policies, and ends every session that has attested so far.
//
// A token outlives the reference values that it was judged by, so each carries the
// epoch of its attestation policy, and the resource policy takes no other. The epoch
// is all that is ever put into a policy's text.
func newEpoch(ctx context.Context, c *Conn) error {
	epoch := strings.NewReplacer("@EPOCH@", rand.Text())
	if err := c.SetResourcePolicy(ctx, epoch.Replace(resourcePolicy)); err != nil {
		return err
	}
	return c.SetAttestationPolicy(ctx, epoch.Replace(attestationPolicy))
}
