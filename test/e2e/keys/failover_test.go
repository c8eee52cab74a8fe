package keys_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// console calls a function after each line.
type console struct {
	strings.Builder
	after func(line string)
}

func (c *console) Write(p []byte) (int, error) {
	defer c.after(string(p))
	return c.Builder.Write(p)
}

func TestNodeUnlocksThoughOneBrokerHangsAndTheOtherResolvesLate(t *testing.T) {
	e := e2e.NewFleet(t)
	n, m := e.Provisioned()
	key, token := fixture.Must(kbs.ParseDiskKey(e2e.Get(e, e.Secret(m.Spec.ID)).Data["root"])), e.Header(n).Tokens[0]
	silent := fixture.Must(server.Listen(e.Context(), e.Host, 0)) // the kernel accepts, and no one answers
	defer silent.Close()
	hangs, named := "https://"+silent.Addr().String(), strings.Replace(e.BrokerURL, e.Host, "standby.test", 1)
	jwe := fixture.Must(pin.Seal(pin.Settings{Servers: []pin.Server{{URL: hangs}, {URL: named}}, Path: token.Path}, key, fixture.Must(token.Open(key))))

	screen := &console{after: func(line string) {
		if strings.Contains(line, named) {
			e.ResolveStandby()
		}
	}}
	var passphrase bytes.Buffer
	getenv := func(name string) string { return map[string]string{"TEC_TPM": n.Socket}[name] }
	if agent.Main(e.Context(), []string{"clevis-decrypt-trustee"}, getenv, strings.NewReader(jwe), &passphrase, screen) != 0 {
		e.Must(errors.New(screen.String()))
	}
	e.Contains(screen.String(), "round 1: "+hangs, "Timeout exceeded", "round 1: "+named, "no such host", "round 2: "+hangs)
	if !fixture.Must(luks.Device(n.Disk).Opens(e.Context(), token.Slots[0], passphrase.Bytes())) {
		t.Fatal("the disk does not open")
	}
}
