package backup

import (
	"context"
	"fmt"
	"iter"

	"filippo.io/age"

	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Rescue recovers a passphrase that opens the device, with no TPM: from the disk's own recovery
// copy, or else from the first of the backups that has its key.
func Rescue(ctx context.Context, device luks.Device, identities []age.Identity, backups iter.Seq2[*Backup, error]) ([]byte, error) {
	header, err := device.Header(ctx)
	if err != nil {
		return nil, err
	} else if len(header.Tokens) == 0 {
		return nil, fmt.Errorf("%s has no token of the clevis pin \"trustee\"", device)
	}
	var copied []kbs.DiskKey
	why := "it has no recovery copy"
	for _, c := range header.Copies {
		if key, err := c.Open(identities); err == nil {
			copied = append(copied, key)
		}
		why = "no identity that was given opens its recovery copy"
	}
	if passphrase, err := try(ctx, device, header, func(string) []kbs.DiskKey { return copied }); err != nil || passphrase != nil {
		return passphrase, err
	}
	for b, err := range backups {
		if err != nil {
			return nil, err
		} else if passphrase, err := try(ctx, device, header, b.DiskKeys); err != nil || passphrase != nil {
			return passphrase, err
		}
	}
	return nil, fmt.Errorf("no key here opens %s, which needs %s, and %s; try a backup from after its enrolment or last rotation", device, header.Tokens[0].Path, why)
}

// try gives nil if no key opens the device. Whoever wrote the header, only a passphrase that opens a slot comes out.
func try(ctx context.Context, device luks.Device, header *luks.Header, keysOf func(machineID string) []kbs.DiskKey) ([]byte, error) {
	for _, token := range header.Tokens {
		id, _, _ := kbs.ParseKeyPath(token.Path)
		for _, key := range keysOf(id) {
			passphrase, err := token.Open(key)
			if err != nil || len(token.Slots) == 0 {
				continue
			}
			if opens, err := device.Opens(ctx, token.Slots[0], passphrase); err != nil {
				return nil, err
			} else if opens {
				return passphrase, nil
			}
		}
	}
	return nil, nil
}
