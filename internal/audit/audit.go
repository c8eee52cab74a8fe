// Package audit writes and reads the record of who got which key, and of each change to who may.
// docs/audit.md gives its schema.
package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"sync"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// schema is the version in each record. A member may be added without raising it.
const schema = 1

// Event is what a record is of.
type Event string

// The events.
const (
	Release Event = "release"
	Refusal Event = "refusal"
	// Attestation has the evidence of a session that asked another replica for its key, or asked for none.
	Attestation Event = "attestation"
	// Join says that a broker has filed a kubelet's request for a certificate.
	Join       Event = "join"
	Binding    Event = "binding"
	Approval   Event = "approval"
	Revocation Event = "revocation"
	Rotation   Event = "rotation"
	Restore    Event = "restore"
	Deletion   Event = "deletion"
	// NewTPM says that a Machine's disk has been shown from another TPM, which now waits.
	NewTPM Event = "newTPM"
	// Start says that an operator has begun to record. What changed while none was running has no record.
	Start Event = "start"
)

// Record is one line.
type Record struct {
	Audit int       `json:"audit"`
	Time  time.Time `json:"time"`
	Event Event     `json:"event"`

	Machine string `json:"machine,omitempty"`
	// Hostname and Serial are the node's own claims.
	Hostname string               `json:"hostname,omitempty"`
	Serial   string               `json:"serial,omitempty"`
	Address  string               `json:"address,omitempty"`
	AK       v1alpha1.Fingerprint `json:"ak,omitempty"`
	EK       v1alpha1.Fingerprint `json:"ek,omitempty"`
	// Session is the challenge's nonce.
	Session       string                  `json:"session,omitempty"`
	KeyGeneration *v1alpha1.KeyGeneration `json:"keyGeneration,omitempty"`
	User          string                  `json:"user,omitempty"`
	Node          string                  `json:"node,omitempty"`
	Reason        string                  `json:"reason,omitempty"`
	Message       string                  `json:"message,omitempty"`
	// Omitted counts the strangers' refusals that have had no record since the last refusal that has one.
	Omitted int64 `json:"omitted,omitzero"`

	Image       *Image               `json:"image,omitempty"`
	LoaderImage *Image               `json:"loaderImage,omitempty"`
	BootPolicy  *v1alpha1.BootPolicy `json:"bootPolicy,omitempty"`
	Evidence    *Evidence            `json:"evidence,omitempty"`
}

// Image is an approval.
type Image struct {
	Name         string                 `json:"name"`
	Reference    string                 `json:"reference"`
	Measurements *v1alpha1.Measurements `json:"measurements,omitempty"`
}

// Evidence is a node's answer to a challenge. Its event log is left out for its size, and Boot has the digests.
type Evidence struct {
	RuntimeData kbs.RuntimeData `json:"runtimeData"`
	Additional  string          `json:"additional,omitempty"`
	// TPM is set, or else VM and VMKind.
	TPM    *kbs.TPMEvidence     `json:"tpm,omitempty"`
	VM     json.RawMessage      `json:"vm,omitzero"`
	VMKind v1alpha1.VMKind      `json:"vmKind,omitempty"`
	Boot   *v1alpha1.BootRecord `json:"boot"`
}

// About starts a record of a Machine.
func About(event Event, m *v1alpha1.Machine) Record {
	return Record{Event: event, Machine: m.Name, Hostname: m.Status.Host.Claims.Hostname, Serial: m.Status.Host.Claims.Serial}
}

// Stream writes records. A nil one drops them.
type Stream struct {
	mu  sync.Mutex
	out io.Writer
	log *slog.Logger
}

// NewStream makes one. A record that cannot be written is reported to log, and holds no node up.
func NewStream(out io.Writer, log *slog.Logger) *Stream { return &Stream{out: out, log: log} }

// Write adds the schema and the time.
func (s *Stream) Write(r Record) {
	if s == nil {
		return
	}
	r.Audit, r.Time = schema, time.Now().UTC()
	line, err := jsonv2.Marshal(&r, jsontext.AllowInvalidUTF8(true))
	if err == nil {
		s.mu.Lock()
		_, err = s.out.Write(append(line, '\n'))
		s.mu.Unlock()
	}
	if err != nil {
		s.log.Error("cannot write an audit record", "event", r.Event, "machine", r.Machine, "error", err)
	}
}

// maxLine is above the size of any record.
const maxLine = 8 << 20

// Read gives the records in a log. It passes over other lines, and whatever a collector has put before a record.
func Read(log io.Reader) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		lines := bufio.NewScanner(log)
		lines.Buffer(nil, maxLine)
		n := 1
		for ; lines.Scan(); n++ {
			at := bytes.Index(lines.Bytes(), []byte(`{"audit":`))
			// Our other logs put a node's text in quotes, where it must not pass for a record.
			if at < 0 || bytes.ContainsAny(lines.Bytes()[:at], `"=`) {
				continue
			}
			var r Record
			err := json.Unmarshal(lines.Bytes()[at:], &r)
			if err != nil {
				err = fmt.Errorf("line %d is not a whole record: %w", n, err)
			} else if r.Audit != schema {
				err = fmt.Errorf("line %d has the schema %d, and this tec reads %d", n, r.Audit, schema)
			}
			if !yield(r, err) {
				return
			}
		}
		if err := lines.Err(); err != nil {
			yield(Record{}, fmt.Errorf("line %d: %w", n, err))
		}
	}
}
