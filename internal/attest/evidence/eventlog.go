package evidence

import (
	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/wire/eventlog"
)

// Log is a firmware event log, unverified.
type Log struct{ parsed eventlog.Log }

// ParseLog reads one.
func ParseLog(raw []byte) (*Log, error) {
	events, err := eventlog.Parse(raw)
	if err != nil {
		return nil, err
	}
	return &Log{*events}, nil
}

// PCR is the value that the log claims for a register, for when there is no quote.
func (l *Log) PCR(index int32) boot.Digest {
	var start boot.Register
	if index == 0 {
		start[len(start)-1] = l.parsed.Locality
	}
	return boot.FromBytes(start.Extend(l.digests(index)...))
}

func (l *Log) digests(index int32) []boot.Digest {
	var digests []boot.Digest
	for _, event := range l.parsed.PCRs[index] {
		digests = append(digests, boot.FromBytes(event.Digest))
	}
	return digests
}
