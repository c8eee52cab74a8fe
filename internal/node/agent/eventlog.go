package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/tecoperator/tec-operator/internal/node/tpm"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// logged is a TPM whose quotes go with an event log.
type logged struct {
	Quoter
	log  []byte
	host kbs.Host
	// files gives what GRUB has read. It is asked anew for each quote, since a disk may be slow to appear.
	files func() [][]byte
}

func (l logged) Quote(data []byte) (kbs.TPMEvidence, error) {
	evidence, err := l.Quoter.Quote(data)
	evidence.EventLog, evidence.BootFiles, evidence.Host = l.log, l.files(), l.host
	return evidence, err
}

// quoter gives the TPM with all that goes with its quotes.
func (a *agent) quoter(ctx context.Context, t *tpm.TPM) (Quoter, error) {
	log, err := a.eventLog(t)
	files := newBootFiles(log)
	return logged{t, log, a.host(), func() [][]byte {
		if files.recall(a.run.path(keptBootFiles)); a.bootDir != "" {
			files.searchIn(a.bootDir)
		} else if t.Device {
			files.searchDisks(ctx, a.initramfs)
		}
		if a.initramfs.running() && len(files.found) > 0 {
			_ = writeJSON(a.run.path(keptBootFiles), files.found) // without it, they are looked for again
		}
		return files.found
	}}, err
}

// eventLog reads the log to send, which is empty if there is none. Going without
// the kernel's is for the broker to refuse; a log that was asked for must be there.
func (a *agent) eventLog(t *tpm.TPM) ([]byte, error) {
	log, err := a.readLog(t)
	if err != nil && a.logPath == "" {
		a.say("attesting without an event log: %v", err)
		return nil, nil
	}
	return log, err
}

func (a *agent) readLog(t *tpm.TPM) ([]byte, error) {
	if a.logPath != "" {
		log, err := text.ReadBinary(a.logPath, kbs.MaxEventLog)
		if err != nil {
			return nil, fmt.Errorf("TEC_EVENTLOG: %w", err)
		}
		return log, nil
	} else if !t.Device {
		return nil, nil
	}
	log, err := text.ReadBinary(kernelLogPath(a.tpmPath), kbs.MaxEventLog)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("the kernel has no event log, or securityfs is not mounted")
	}
	return log, err
}

// kernelLogPath is where Linux shows the log of /dev/tpmN and /dev/tpmrmN.
func kernelLogPath(device string) string {
	number := device[len(strings.TrimRight(device, "0123456789")):]
	if number == "" {
		number = "0"
	}
	return filepath.Join("/sys/kernel/security", "tpm"+number, "binary_bios_measurements")
}
