package evidence

import "encoding/hex"

// ParseAttest lets the fuzzer past the signature check.
func ParseAttest(message []byte) { _, _ = parseAttest(message) }

// Events gives what the log holds for one register, each digest before its data.
func (l *Log) Events(index int) (events []string) {
	for _, event := range l.parsed.PCRs[index] {
		events = append(events, hex.EncodeToString(event.Digest[:])+string(event.Data))
	}
	return events
}
