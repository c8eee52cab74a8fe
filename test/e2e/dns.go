package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
)

// standbyAddress is the address of every name with "standby" in it, or nil. No other name resolves.
var standbyAddress atomic.Pointer[net.IP]

// ResolveStandby makes names with "standby" in them resolve to Host until the test ends.
// The resolver is the process's, so only one test of a package may use it.
func (e *Env) ResolveStandby() {
	standbyAddress.Store(new(net.ParseIP(e.Host)))
	e.Cleanup(func() { standbyAddress.Store(nil) })
}

// useOwnResolver keeps the tests from asking a real name server. Ours answers in memory, as over TCP.
func useOwnResolver() {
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
	if ip := standbyAddress.Load(); ip == nil || !bytes.Contains(query, []byte("standby")) {
		answer[3] |= noSuchName
	} else if query[end-3] == typeA {
		answer[7] = 1
		answer = append(append(answer, 0xc0, header, 0, typeA, 0, 1, 0, 0, 0, 0, 0, 4), ip.To4()...)
	}
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...)) //nolint:gosec // a name is short
}
