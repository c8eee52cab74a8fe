package agent

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/tecoperator/tec-operator/internal/node/tpm"
	"github.com/tecoperator/tec-operator/internal/wire/eventlog"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// secureBootOn is how firmware measures the variable SecureBoot, with the value 1: a UEFI_VARIABLE_DATA.
var secureBootOn = sha256.Sum256([]byte("\x61\xdf\xe4\x8b\xca\x93\xd2\x11\xaa\x0d\x00\xe0\x98\x03\x2b\x8c" +
	"\x0a\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00S\x00e\x00c\x00u\x00r\x00e\x00B\x00o\x00o\x00t\x00\x01"))

// checkBoot goes by the log, as the broker will. registers is nil if they could not be read.
func (a *agent) checkBoot(c *checklist, t *tpm.TPM, registers []string, needs pin.Preview) {
	raw, err := a.readLog(t)
	if err == nil && len(raw) == 0 {
		err = errors.New("there is none")
	}
	var log *eventlog.Log
	if err == nil {
		log, err = eventlog.Parse(raw)
	}
	if err != nil {
		// The broker may do without a log, but refuses one that is wrong.
		c.lack(needs.NeedsEventLog || len(raw) > 0, "Event log", err)
		c.lack(needs.NeedsSecureBoot, "Secure Boot", errors.New("only an event log can show it"))
		return
	}
	// A running system goes on extending the later registers.
	firmwares := []int{2, 4, 7}
	if wrong := slices.DeleteFunc(firmwares, func(i int) bool { return registers == nil || replays(log.PCRs[i], registers[i]) }); len(wrong) > 0 {
		c.fail("Event log", fmt.Errorf("it does not replay to the TPM's registers %v; a firmware update may mend that", wrong))
	} else {
		c.ok("Event log", "%d bytes", len(raw))
	}
	if slices.ContainsFunc(log.PCRs[7], func(e eventlog.Event) bool { return e.Digest == secureBootOn }) {
		c.ok("Secure Boot", "on")
	} else {
		c.lack(needs.NeedsSecureBoot, "Secure Boot", errors.New("it is off in the firmware's settings"))
	}
}

// replays allows for the one event that systemd adds to the firmware's registers.
func replays(events []eventlog.Event, register string) bool {
	value, _ := hex.DecodeString(register)
	var replayed [sha256.Size]byte
	extended := func(digest [sha256.Size]byte) [sha256.Size]byte {
		return sha256.Sum256(slices.Concat(replayed[:], digest[:]))
	}
	for _, e := range events {
		replayed = extended(e.Digest)
	}
	separated := extended(sha256.Sum256([]byte("os-separator")))
	return bytes.Equal(value, replayed[:]) || bytes.Equal(value, separated[:])
}
