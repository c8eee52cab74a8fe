package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tecoperator/tec-operator/internal/node/agent"
	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/server"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// nameResolves is the address that every name has, or nil while none has any.
var nameResolves atomic.Pointer[net.IP]

// No test asks a real name server. This one answers in memory, as over TCP.
func init() {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go answerName(ours)
		return theirs, nil
	}}
}

func answerName(conn net.Conn) {
	defer conn.Close()
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return
	}
	query := make([]byte, size)
	if _, err := io.ReadFull(conn, query); err != nil {
		return
	}
	const header, typeA, noSuchName = 12, 1, 3
	end := header + bytes.IndexByte(query[header:], 0) + 5
	answer := append([]byte{query[0], query[1], 0x85, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, query[header:end]...)
	if ip := nameResolves.Load(); ip == nil || !bytes.Contains(query, []byte("standby")) {
		answer[3] |= noSuchName
	} else if query[end-3] == typeA {
		answer[7] = 1
		answer = append(append(answer, 0xc0, header, 0, typeA, 0, 1, 0, 0, 0, 0, 0, 4), ip.To4()...)
	}
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
}

// console calls a function after each line.
type console struct {
	strings.Builder
	after func(line string)
}

func (c *console) Write(p []byte) (int, error) {
	defer c.after(string(p))
	return c.Builder.Write(p)
}

func TestK5FirstBrokerHangsAndTheSecondHasNoAddressYet(t *testing.T) {
	e := newFleet(t)
	n, m := e.provisioned()
	key, token := must(kbs.ParseDiskKey(get(e, e.secret(m.Spec.ID)).Data["root"])), e.header(n).Tokens[0]
	silent := must(server.Listen(e.ctx, e.host, 0)) // the kernel accepts, and no one answers
	defer silent.Close()
	hangs, named := "https://"+silent.Addr().String(), strings.Replace(e.brokerURL, e.host, "standby.test", 1)
	jwe := must(pin.Seal(pin.Settings{Servers: []pin.Server{{URL: hangs}, {URL: named}}, Path: token.Path}, key, must(token.Open(key))))

	screen := &console{after: func(line string) {
		if strings.Contains(line, named) {
			nameResolves.Store(new(net.ParseIP(e.host)))
		}
	}}
	defer nameResolves.Store(nil)
	var passphrase bytes.Buffer
	getenv := func(name string) string { return map[string]string{"TEC_TPM": n.Socket}[name] }
	if agent.Main(e.ctx, []string{"clevis-decrypt-trustee"}, getenv, strings.NewReader(jwe), &passphrase, screen) != 0 {
		e.must(errors.New(screen.String()))
	}
	e.contains(screen.String(), "round 1: "+hangs, "timeout", "round 1: "+named, "no such host", "round 2: "+hangs)
	if !must(luks.Device(n.Disk).Opens(e.ctx, token.Slots[0], passphrase.Bytes())) {
		t.Fatal("the disk does not open")
	}
}
