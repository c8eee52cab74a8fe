package evidence_test

import (
	"crypto"
	"encoding/hex"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-eventlog/register"
	"github.com/google/go-eventlog/tcg"

	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/test/fixture"
)

// recordedLogs holds each recorded boot's, by name.
func recordedLogs(t testing.TB) map[string][]byte {
	logs := map[string][]byte{}
	for _, path := range fixture.Must(filepath.Glob(fixture.Testdata("boots", "*", "eventlog.bin"))) {
		if name := filepath.Base(filepath.Dir(path)); name != "B" { // B's guest had no log
			logs[name] = fixture.Recorded(name, "eventlog.bin")
		}
	}
	if len(logs) == 0 {
		t.Fatal("no recorded boots")
	}
	return logs
}

// compare reports whether both parsers accept the log, and fails if they then read it differently.
// We keep no event's type, so types show only in which events are extended.
func compare(t *testing.T, raw []byte) (accepted bool) {
	t.Helper()
	ours, err := evidence.ParseLog(raw)
	if err != nil {
		return false
	}
	theirs, err := tcg.ParseEventLog(raw, tcg.ParseOpts{AllowPadding: true})
	if err != nil || !slices.Contains(theirs.Algs, register.HashSHA256) {
		return false
	}
	events := theirs.Events(register.HashSHA256)
	// It reads a padding of zeros as events that have no digest.
	for len(events) > 0 && events[len(events)-1].Digest == nil && events[len(events)-1].Type == 0 {
		events = events[:len(events)-1]
	}
	want := map[int][]string{}
	for _, e := range events {
		if e.Type != tcg.NoAction {
			want[e.Index] = append(want[e.Index], hex.EncodeToString(e.Digest)+string(e.Data))
		}
	}
	for index := range kbs.PCRCount {
		if got := ours.Events(index); !slices.Equal(got, want[index]) {
			t.Fatalf("PCR %d has %q; go-eventlog reads %q", index, got, want[index])
		}
		// PCR 0 starts from the locality, which we do not read, as no verdict rests on that register.
		value := register.PCR{Index: index, Digest: fixture.Must(hex.DecodeString(string(ours.PCR(int32(index))))), DigestAlg: crypto.SHA256}
		if _, err := theirs.Verify([]register.MR{value}); err != nil && index != 0 {
			t.Fatalf("go-eventlog replays PCR %d to another value: %v", index, err)
		}
		delete(want, index)
	}
	if len(want) > 0 {
		t.Fatalf("go-eventlog reads events in registers that do not exist: %v", want)
	}
	return true
}

func TestGoEventlogReadsEveryRecordedLogAsWeDo(t *testing.T) {
	for name, raw := range recordedLogs(t) {
		if !compare(t, raw) {
			t.Errorf("%s is refused by one of the two", name)
		}
	}
}

func FuzzAgreesWithGoEventlog(f *testing.F) {
	for _, raw := range recordedLogs(f) {
		f.Add(raw)
	}
	short := fixture.Log{fixture.Command("boot"), {PCR: 4, Type: uint32(tcg.NoAction)}, fixture.LoadOptions(12, "a")}.Bytes()
	for _, padding := range [][]byte{nil, make([]byte, 32), slices.Repeat([]byte{0xff}, 32)} {
		f.Add(slices.Concat(short, padding))
	}
	f.Fuzz(func(t *testing.T, raw []byte) { compare(t, raw) })
}
