package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// storeCopy makes sure that the header has a recovery copy of the key that opens the volume, for
// these recipients. They come from a plan, which only a holder of the disk key can have made.
func storeCopy(ctx context.Context, device luks.Device, o opening, recipients []string) error {
	header, err := device.Header(ctx)
	if err != nil {
		return err
	}
	for _, c := range header.Copies {
		if c.IsFor(o.key, recipients) {
			return nil
		}
	}
	c, err := pin.NewRecoveryCopy(o.key, o.Path, recipients)
	if err == nil {
		err = device.AddCopy(ctx, c)
	}
	if err != nil {
		return fmt.Errorf("storing the recovery copy on %s: %w", device, err)
	}
	return nil
}

// dropCopies removes those of a key that no token needs any more and, once there is a good one,
// every other of this key. So recipients that are replaced lose their copy, and none is lost otherwise.
func dropCopies(ctx context.Context, device luks.Device, o opening, recipients []string) error {
	header, err := device.Header(ctx)
	if err != nil {
		return err
	}
	ids := slices.Sorted(maps.Keys(header.Copies))
	good := slices.IndexFunc(ids, func(id int) bool { return header.Copies[id].IsFor(o.key, recipients) })
	for i, id := range ids {
		path := header.Copies[id].Path
		needed := slices.ContainsFunc(header.Tokens, func(t luks.Token) bool { return t.Path == path })
		if i != good && (!needed || (good >= 0 && path == o.Path)) {
			err = errors.Join(err, device.RemoveToken(ctx, id))
		}
	}
	return err
}
