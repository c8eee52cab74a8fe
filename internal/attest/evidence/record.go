package evidence

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/wire/eventlog"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Limits on a record, which is stored on a Machine.
const (
	maxRecordedEvents = 256 // in one register
	maxCommandLine    = 4096
	maxLoadOptions    = 4
	maxSigners        = 16
)

// recordedPCRs are those that a verdict can rest on. The others are never replayed:
// firmware often leaves events out of its log there, and they decide nothing.
var recordedPCRs = []int32{2, 4, 7, 8, 9, 11, 12, 13, 14}

// Registers are PCR values: a Quote's, or for an explanation a Log's own.
type Registers interface {
	PCR(index int32) v1alpha1.Digest
}

// Record replays a node's event log, which may be missing, against its registers. files are what the
// node says that GRUB has read.
func Record(registers Registers, rawLog []byte, files ...[]byte) *v1alpha1.BootRecord {
	record := &v1alpha1.BootRecord{EventLog: len(rawLog) > 0}
	log := &Log{}
	if record.EventLog {
		if parsed, err := ParseLog(rawLog); err != nil {
			record.EventLogError = err.Error()
		} else {
			log = parsed
		}
	}
	for _, index := range recordedPCRs {
		r := v1alpha1.RecordedPCR{PCR: index, Value: registers.PCR(index), Events: log.digests(index)}
		if r.Value == boot.Zero && len(r.Events) == 0 {
			continue
		}
		r.Unexplained = record.EventLog && !explains(index, r.Events, r.Value)
		switch {
		case index == 8:
			if r.Events = nil; record.EventLog && !r.Unexplained {
				record.GRUB = sumUpGRUB(log.parsed.PCRs[index])
			}
		case len(r.Events) > maxRecordedEvents:
			record.EventLogError = fmt.Sprintf("it has %d events in PCR %d; the limit is %d", len(r.Events), index, maxRecordedEvents)
			r.Events, r.Unexplained = nil, true
		case index == 7 && !r.Unexplained:
			if record.Signers = boot.Signers(log.parsed.PCRs[index]); len(record.Signers) > maxSigners {
				record.EventLogError = fmt.Sprintf("it has %d Secure Boot signers; the limit is %d", len(record.Signers), maxSigners)
				record.Signers = nil
			}
		case index == 9:
			for _, content := range files {
				if sum := boot.Sum(content); slices.Contains(r.Events, sum) && !slices.Contains(record.PlainFiles, sum) && eventlog.IsPlain(content) {
					record.PlainFiles = append(record.PlainFiles, sum)
				}
			}
			slices.Sort(record.PlainFiles)
		case index == 12 && !r.Unexplained:
			record.LoadOptions = loadOptions(log.parsed.PCRs[index])
		}
		record.PCRs = append(record.PCRs, r)
	}
	return record
}

// Check fails unless a record agrees with the registers. It cannot check what was read from the events' text.
func Check(registers Registers, record *v1alpha1.BootRecord) error {
	for _, r := range record.PCRs {
		if r.Value != registers.PCR(min(max(r.PCR, 0), kbs.PCRCount-1)) || (record.EventLog && r.PCR != 8 && !r.Unexplained && !explains(r.PCR, r.Events, r.Value)) {
			return fmt.Errorf("PCR %d of its boot is not the quote's", r.PCR)
		}
	}
	for _, index := range recordedPCRs {
		if registers.PCR(index) != boot.Zero && !slices.ContainsFunc(record.PCRs, func(r v1alpha1.RecordedPCR) bool { return r.PCR == index }) {
			return fmt.Errorf("its boot leaves out PCR %d", index)
		}
	}
	return nil
}

// explains allows for the few events that systemd adds outside the firmware's log.
func explains(index int32, events []boot.Digest, value boot.Digest) bool {
	replayed := boot.Replayed(events...)
	if index == 11 {
		_, found := boot.PhaseOf(replayed, value)
		return found
	}
	return replayed.Gives(value)
}

// loadOptions finds the events whose data is the very text that was measured.
func loadOptions(events []eventlog.Event) (texts []string) {
	for _, event := range events {
		if len(event.Data) > 2*maxCommandLine || len(texts) == maxLoadOptions {
			continue
		}
		units := make([]uint16, len(event.Data)/2)
		_, _ = binary.Decode(event.Data, binary.LittleEndian, units) // the sizes fit
		if text := strings.TrimRight(string(utf16.Decode(units)), "\x00"); boot.LoadOptions(text) == boot.FromBytes(event.Digest) {
			texts = append(texts, text)
		}
	}
	return texts
}
