// Package eventlog reads the firmware's event log, for the agent and the broker alike.
package eventlog

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

const (
	// noAction is the type of an event that is logged and not extended.
	noAction      = 3
	specID        = "Spec ID Event03\x00"
	startLocality = "StartupLocality\x00"
	maxAlgorithms = 16
)

// Log has each register's events, unverified. It keeps no event's type: nothing authenticates one.
type Log struct {
	PCRs [kbs.PCRCount][]Event
	// Locality is where the TPM was started from. It is the last byte of PCR 0 before any event.
	Locality byte
}

// Event is one measurement.
type Event struct {
	Digest [sha256.Size]byte
	// Data counts only where it can be shown to hash to the digest.
	Data []byte
}

// logReader reads little-endian fields. Once it runs out it gives zeros, and says so.
type logReader struct {
	rest  []byte
	short bool
}

func (r *logReader) bytes(n uint32) []byte {
	if r.short = r.short || uint64(n) > uint64(len(r.rest)); r.short {
		return make([]byte, min(n, sha256.Size))
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *logReader) uint16() uint16 { return binary.LittleEndian.Uint16(r.bytes(2)) }
func (r *logReader) uint32() uint32 { return binary.LittleEndian.Uint32(r.bytes(4)) }

// Parse reads the SHA-256 bank of a TCG PC Client log in its crypto-agile form,
// as Linux gives it in binary_bios_measurements.
//
// It is written by hand so that an error says at which event and byte a log breaks, which is
// all that an administrator has to go on. A fuzz test compares it with an independent parser.
func Parse(raw []byte) (*Log, error) {
	switch {
	case len(raw) == 0:
		return nil, errors.New("it is empty")
	case len(raw) > kbs.MaxEventLog:
		return nil, fmt.Errorf("it exceeds the limit of %d KiB", kbs.MaxEventLog>>10)
	}
	r := &logReader{rest: raw}
	sizes, err := readLogHeader(r)
	if err != nil {
		return nil, err
	}
	log := &Log{}
	// A copy of the firmware's whole buffer ends in padding.
	end := len(raw)
	for last := raw[end-1]; end > 0 && raw[end-1] == last && (last == 0 || last == 0xff); {
		end--
	}
	for n := 1; len(raw)-len(r.rest) < end; n++ {
		at := len(raw) - len(r.rest)
		if err := log.readEvent(r, sizes); err != nil {
			return nil, fmt.Errorf("event %d, at byte %d, %w", n, at, err)
		}
	}
	return log, nil
}

// readLogHeader gives the size of each algorithm's digests.
func readLogHeader(r *logReader) (map[tpm2.TPMAlgID]uint32, error) {
	r.bytes(4 + 4 + 20) // in the old form: register, type and a SHA-1
	header := &logReader{rest: r.bytes(r.uint32())}
	if r.short || string(header.bytes(uint32(len(specID)))) != specID {
		return nil, errors.New("it does not start with the header of a TPM 2.0 event log")
	}
	header.bytes(4 + 4) // the platform's class, and versions
	count := header.uint32()
	sizes := map[tpm2.TPMAlgID]uint32{}
	for range min(count, maxAlgorithms) {
		algorithm := tpm2.TPMAlgID(header.uint16())
		sizes[algorithm] = uint32(header.uint16())
	}
	switch {
	case header.short || count > maxAlgorithms:
		return nil, fmt.Errorf("its header lists %d hash algorithms, and is cut short or over the limit of %d", count, maxAlgorithms)
	case sizes[tpm2.TPMAlgSHA256] != sha256.Size:
		return nil, errors.New("it has no SHA-256 digests; turn that bank on in the firmware's settings")
	}
	return sizes, nil
}

func (l *Log) readEvent(r *logReader, sizes map[tpm2.TPMAlgID]uint32) error {
	index, kind, count := r.uint32(), r.uint32(), r.uint32()
	if !r.short && count > maxAlgorithms {
		return fmt.Errorf("has %d digests; the limit is %d", count, maxAlgorithms)
	}
	var event Event
	var hashed bool
	for ; count > 0 && !r.short; count-- {
		algorithm := tpm2.TPMAlgID(r.uint16())
		size, listed := sizes[algorithm]
		if !listed && !r.short {
			return fmt.Errorf("uses the hash algorithm %#04x, which the header does not list", uint16(algorithm))
		}
		if digest := r.bytes(size); algorithm == tpm2.TPMAlgSHA256 && hashed {
			return errors.New("has two SHA-256 digests")
		} else if algorithm == tpm2.TPMAlgSHA256 {
			event.Digest, hashed = [sha256.Size]byte(digest), true
		}
	}
	event.Data = r.bytes(r.uint32())
	switch {
	case r.short:
		return errors.New("is cut short")
	case kind == noAction:
		if locality, found := bytes.CutPrefix(event.Data, []byte(startLocality)); found && len(locality) == 1 {
			l.Locality = locality[0]
		}
		return nil
	case index >= kbs.PCRCount:
		return fmt.Errorf("is for PCR %d, which does not exist", index)
	case !hashed:
		return errors.New("has no SHA-256 digest")
	}
	l.PCRs[index] = append(l.PCRs[index], event)
	return nil
}
