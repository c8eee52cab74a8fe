package agent

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// list is "clevis luks list" for this pin, in its form. That prints the settings only of clevis's own pins.
func list(ctx context.Context, device luks.Device) (out []byte, _ error) {
	header, err := device.Header(ctx)
	if err != nil {
		return nil, err
	}
	for _, token := range header.Tokens {
		settings, _ := json.Marshal(token.Settings) //nolint:errchkjson // it was JSON
		for _, slot := range token.Slots {
			out = fmt.Appendf(out, "%d: %s '%s'\n", slot, pin.Name, text.Line(string(settings), maxInput))
		}
	}
	return out, nil
}
