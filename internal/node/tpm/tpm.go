// Package tpm is a node's TPM. Other software may have used it before, so the package assumes nothing
// about what a handle holds, and stores nothing but its own attestation key.
package tpm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
	"github.com/google/go-tpm/tpm2/transport/linuxtpm"
	"github.com/google/go-tpm/tpm2/transport/linuxudstpm"
)

// DefaultDevice is the kernel's resource manager.
const DefaultDevice = "/dev/tpmrm0"

// ErrSilent is returned once the TPM has left a command unanswered.
var ErrSilent = errors.New("the TPM has stopped answering")

// TPM is an open TPM.
type TPM struct {
	// Device is true for a TPM device, and false for a swtpm socket.
	Device bool
	// Patience is how long a command may take. Making a key may take five times that, as Linux allows.
	Patience time.Duration
	// Say is told of a command that has taken a sixth of that, and of a certificate that cannot be used.
	Say func(format string, args ...any)

	// DerivedAK, unless empty, is the fingerprint of the derived key that the node has enrolled with. If this
	// TPM derives that key, it is used whatever has been stored since.
	DerivedAK string

	conn transport.TPMCloser
	// silent is set once a command is overdue. That command still has conn.
	silent error
	// derived has the primary keys that were made so far, by their templates.
	derived map[string]*key
}

// Open opens a TPM device or a swtpm Unix socket.
func Open(path string) (*TPM, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("there is no TPM at %s; TEC_TPM names another device or a swtpm socket, and a TPM 1.2 will not do: %w", path, errors.Unwrap(err))
	}
	t := &TPM{Device: info.Mode()&fs.ModeSocket == 0, Patience: time.Minute, Say: func(string, ...any) {}, derived: map[string]*key{}}
	if t.Device {
		t.conn, err = linuxtpm.Open(path)
	} else {
		t.conn, err = linuxudstpm.Open(path)
	}
	if err != nil {
		return nil, fmt.Errorf("opening the TPM at %s: %w", path, err)
	}
	return t, nil
}

// Close closes it, unless that would wait for an overdue command.
func (t *TPM) Close() error {
	if t.silent != nil {
		return t.silent
	}
	return t.conn.Close()
}

// code is a command's, or a response's.
func code(message []byte) uint32 {
	if len(message) < 10 {
		return 0
	}
	return binary.BigEndian.Uint32(message[6:])
}

// Send sends a command, again if the TPM asks for that.
func (t *TPM) Send(command []byte) ([]byte, error) {
	for delay := 10 * time.Millisecond; ; delay *= 2 {
		response, err := t.sendOnce(command)
		if err != nil || delay > 3*time.Second {
			return response, err
		}
		switch tpm2.TPMRC(code(response)) {
		case tpm2.TPMRCRetry, tpm2.TPMRCYielded, tpm2.TPMRCTesting, tpm2.TPMRCNVRate:
			time.Sleep(delay)
		default:
			return response, nil
		}
	}
}

// sendOnce waits apart from the call, since nothing interrupts a write to a TPM device.
func (t *TPM) sendOnce(command []byte) ([]byte, error) {
	if t.silent != nil {
		return nil, t.silent
	}
	limit := t.Patience
	if tpm2.TPMCC(code(command)) == tpm2.TPMCCCreatePrimary {
		limit *= 5
	}
	var response []byte
	done := make(chan error, 1)
	go func() {
		var err error
		response, err = t.conn.Send(command)
		done <- err
	}()
	for slow, overdue := time.After(t.Patience/6), time.After(limit); ; {
		select {
		case err := <-done:
			return response, err
		case <-slow:
			t.Say("the TPM has not answered yet; waiting up to %v", limit)
		case <-overdue:
			t.silent = fmt.Errorf("%w: command %#x has had no answer for %v; power the machine off and on", ErrSilent, code(command), limit)
			return nil, t.silent
		}
	}
}
