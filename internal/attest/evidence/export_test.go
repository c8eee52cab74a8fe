package evidence

// ParseAttest lets the fuzzer past the signature check.
func ParseAttest(message []byte) { _, _, _ = parseAttest(message) }

// Events gives what the log holds for one register, each digest before its data.
func (l *Log) Events(index int) (events []string) {
	for _, event := range l.events[index] {
		events = append(events, string(event.digest)+string(event.data))
	}
	return events
}
