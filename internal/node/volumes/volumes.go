// Package volumes checks, before the initramfs is left, that the encrypted volumes which are open
// are this node's, and that the root is on them or is verified. Whoever has the disk writes every header, so no
// header is believed: a volume is the node's if it reads as the node's own key decrypts it.
package volumes

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/wire/cmdline"
)

// Check is what must hold of a boot.
type Check struct {
	// Root is where the root file system is mounted.
	Root string
	// Passphrases are those that the pin has given out in this boot.
	Passphrases [][]byte
	// DataOnly lets the root lie anywhere, and volumes that have no token of ours be open.
	DataOnly bool
	// Verified is what the approved command line holds the root to.
	Verified cmdline.Root
	// Early is true if /usr may not be mounted yet.
	Early bool
	// Scratch is a directory in memory.
	Scratch string
}

// Run says what is wrong, if anything. It gives the node's volume: the one that has the root, or else the first
// by name. That is nil if none is open, and with DataOnly, where a volume would vouch for a root that nothing has checked.
func (c Check) Run(ctx context.Context) (*Own, error) {
	root, err := mountedAt(c.Root)
	if err != nil && !c.DataOnly {
		return nil, err
	}
	open := slices.DeleteFunc(blocks("/sys/block/dm-*"), func(b block) bool { return !b.encrypted() })
	slices.SortFunc(open, func(a, b block) int { return strings.Compare(a.attribute("dm/name"), b.attribute("dm/name")) })
	var found *Own
	for _, b := range open {
		own, err := c.volume(ctx, b)
		if err != nil {
			return nil, fmt.Errorf("the open volume %s is not this node's: %w", b.attribute("dm/name"), err)
		} else if own != nil && (found == nil || root.device.within([]block{b})) {
			found = own
		}
	}
	if c.DataOnly {
		return nil, nil
	}
	return found, c.root(ctx, root, open)
}

// root holds the root to the command line's digest, or else to the node's own volumes. A composefs
// root must be on those too, since its /etc is.
func (c Check) root(ctx context.Context, root mount, own []block) error {
	switch c.Verified.Kind {
	case cmdline.RootHash:
		return root.verifiedBy(ctx, c.Verified)
	case cmdline.UsrHash:
		usr, err := mountedAt(filepath.Join(c.Root, "usr"))
		if err == nil {
			err = usr.verifiedBy(ctx, c.Verified)
		} else if c.Early {
			err = nil
		}
		if err != nil || root.kind == "tmpfs" {
			return err
		}
	}
	if !root.device.within(own) {
		return fmt.Errorf("the root, %s, is not on a volume that this node's key has opened", root.source)
	}
	return nil
}

// volume gives nil for one that is not for our pin, if that may be open.
func (c Check) volume(ctx context.Context, b block) (*Own, error) {
	backing := b.under()
	if len(backing) != 1 {
		return nil, errors.New("it does not lie on one device")
	}
	raw := luks.Device(backing[0].node())
	if c.DataOnly {
		if header, err := raw.Header(ctx); err != nil || len(header.Tokens) == 0 {
			return nil, nil //nolint:nilerr // it is not for our pin
		}
	}
	return Verify(ctx, raw, b.attribute("dm/name"), b.node(), c.Passphrases, c.Scratch)
}
