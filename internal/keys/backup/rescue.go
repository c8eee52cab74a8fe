package backup

import (
	"context"
	"fmt"

	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Passphrase recovers one that opens the device, with no cluster and no TPM.
func (b *Backup) Passphrase(ctx context.Context, device luks.Device) ([]byte, error) {
	header, err := device.Header(ctx)
	if err != nil {
		return nil, err
	} else if len(header.Tokens) == 0 {
		return nil, fmt.Errorf("%s has no token of the clevis pin \"trustee\"", device)
	}
	var paths []string
	for _, token := range header.Tokens {
		paths = append(paths, token.Path)
		id, _, _ := kbs.ParseKeyPath(token.Path)
		for _, key := range b.DiskKeys(id) {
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
	return nil, fmt.Errorf("no key in this backup opens %s, which needs %s; try a backup from after its enrolment or last rotation", device, text.Some(paths, 3))
}
