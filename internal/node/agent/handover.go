package agent

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/tecoperator/tec-operator/internal/atomicfile"
	"github.com/tecoperator/tec-operator/internal/node/volumes"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// runDir is in memory, and outlasts the initramfs but not the boot.
type runDir string

const defaultRunDir = "/run/tec-agent"

// Its files.
const (
	// HandoverFile holds a Handover.
	HandoverFile   = "handover.json"
	keptBootFiles  = "boot-files.json"
	credentialFile = "kubelet.json" //nolint:gosec // a name
)

func (r runDir) path(name string) string { return filepath.Join(string(r), name) }

// Handover is what the initramfs leaves for the running system. That must not read a LUKS header instead: whoever
// has had the disk can add a token that names their own broker, and so their own cluster.
type Handover struct {
	// Settings are those of the token that opened the node's volume.
	Settings pin.Settings `json:"settings"`
	// VolumeEvents are those in PCR 15 so far. The last is ours, and the others are in systemd's log.
	VolumeEvents []string `json:"volume_events"`
}

func (a *agent) handOver(own *volumes.Own) error {
	if _, err := os.Stat(a.run.path(HandoverFile)); err == nil {
		return nil // PCR 15 is extended once
	}
	settings, err := readJSON[pin.Settings](a.initramfs.settingsFile(own.Passphrase))
	if err != nil {
		return err
	}
	return writeJSON(a.run.path(HandoverFile), Handover{settings, append(a.systemdEvents(), hex.EncodeToString(own.Identity[:]))})
}

func (a *agent) handover() (Handover, error) {
	h, err := readJSON[Handover](a.run.path(HandoverFile))
	if errors.Is(err, fs.ErrNotExist) || (err == nil && (len(h.Settings.Servers) == 0 || len(h.VolumeEvents) == 0)) {
		err = fmt.Errorf("%s is missing, so this release's tec-agent has opened no volume in this boot's initramfs; rebuild that, without tec_agent_data_volumes, and reboot", a.run.path(HandoverFile))
	}
	return h, err
}

// volumeEvents are all that PCR 15 has been extended with.
func (a *agent) volumeEvents(h Handover) []string {
	logged := a.systemdEvents()
	return slices.Concat(h.VolumeEvents, logged[min(len(logged), len(h.VolumeEvents)-1):])
}

func (a *agent) systemdEvents() []string {
	log, _ := os.ReadFile(filepath.Join(a.hostRoot, "run/log/systemd/tpm2-measure.log")) // there is none if systemd measures nothing
	return eventsIn(log, volumePCR)
}

// eventsIn reads systemd's log of its own measurements, which is a sequence of JSON texts (RFC 7464).
func eventsIn(log []byte, pcr int) (events []string) {
	for text := range bytes.SplitSeq(log, []byte{0x1e}) {
		var record struct {
			PCR     int
			Digests []struct{ HashAlg, Digest string }
		}
		if json.Unmarshal(text, &record) != nil || record.PCR != pcr {
			continue // the broker finds out if one is missing
		}
		for _, d := range record.Digests {
			if d.HashAlg == "sha256" {
				events = append(events, d.Digest)
			}
		}
	}
	return events
}

func readJSON[T any](file string) (value T, _ error) {
	content, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(content, &value)
	}
	return value, err
}

func writeJSON[T any](file string, value T) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(file, func(w io.Writer) error { return json.NewEncoder(w).Encode(value) })
}
