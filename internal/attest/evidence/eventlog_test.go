package evidence_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	"github.com/tecoperator/tec-operator/test/fixture"
)

func TestEveryRecordedLogReplaysToItsTPM(t *testing.T) {
	for name, raw := range recordedLogs(t) {
		for _, padding := range []string{"", "\x00", "\xff"} {
			log := fixture.Must(evidence.ParseLog(slices.Concat(raw, bytes.Repeat([]byte(padding), 999))))
			for _, index := range []int32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14} {
				if got := log.PCR(index); string(got) != fixture.RecordedPCR(name, int(index)) {
					t.Errorf("%s: PCR %d is %s", name, index, got)
				}
			}
		}
	}
}

func TestBadLogsNameTheCause(t *testing.T) {
	one := fixture.Log{fixture.Command("boot")}.Bytes()
	const event = 65 // where it starts
	with := func(at int, b ...byte) []byte { return slices.Concat(one[:at], b, one[at+len(b):]) }
	for cause, raw := range map[string][]byte{
		"it is empty":                       nil,
		"header of a TPM 2.0":               []byte(strings.Repeat("text\n", 100)),
		"limit of 512 KiB":                  append(slices.Clone(one), make([]byte, 512<<10)...),
		"no SHA-256 digests":                with(60, 4),
		"lists 4278190081 hash algorithms":  with(59, 0xff),
		"event 1, at byte 65, is cut short": one[:len(one)-3],
		"PCR 99":                            with(event, 99),
		"has 200 digests":                   with(event+8, 200),
		"algorithm 0x0004":                  with(event+12, 4),
		"has no SHA-256 digest":             slices.Concat(one[:event+8], make([]byte, 4), one[event+46:]),
		"has two SHA-256 digests":           slices.Concat(with(event+8, 2)[:event+46], one[event+12:]),
		"is cut short":                      with(event+46, 0xff, 0xff, 0xff, 0xff),
	} {
		if _, err := evidence.ParseLog(raw); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}

func FuzzParseLog(f *testing.F) {
	f.Add(fixture.Recorded("A-allbanks", "eventlog.bin"))
	f.Add(fixture.Log{fixture.Command("linux /k a"), fixture.CommandLine("/k a"), fixture.Command("initrd /i"), fixture.LoadOptions(12, "a")}.Bytes())
	f.Fuzz(func(t *testing.T, raw []byte) {
		log, err := evidence.ParseLog(raw)
		if err != nil {
			return
		}
		record := evidence.Record(log, raw)
		for _, r := range record.PCRs {
			if r.Unexplained && record.EventLogError == "" {
				t.Fatalf("a log does not explain its own PCR %d", r.PCR)
			}
		}
	})
}

func TestPCR0StartsAtTheLocalityThatTheLogGives(t *testing.T) {
	const noAction = 3
	firmware := fixture.Sum("firmware")
	log := fixture.Log{{PCR: 0, Type: noAction, Data: "StartupLocality\x00\x03"}, fixture.Measured(0, firmware), fixture.Measured(1, firmware)}
	parsed := fixture.Must(evidence.ParseLog(log.Bytes()))
	for index, start := range []string{"\x03", "\x00"} {
		if got, want := parsed.PCR(int32(index)), fixture.Sum(strings.Repeat("\x00", 31)+start+string(firmware[:])); string(got) != want.String() {
			t.Errorf("PCR %d is %s, not %s", index, got, want)
		}
	}
}

func TestPCR0OfARealMachineThatStartsAtLocality3(t *testing.T) {
	raw, err := os.ReadFile(filepath.Join(fixture.Root(), "..", "shared", "public", "eventlogs", "gtt-glinux-alex.bin"))
	if err != nil {
		t.Skip("the log is not in ../shared/public; the test above has one of our own")
	}
	// Its TPM's value, which google/go-tpm-tools publishes beside the log.
	if got := fixture.Must(evidence.ParseLog(raw)).PCR(0); got != "0e5ea849d7647a1ac1becc096fee4df98f00f8015f934afadaab0b8aa20b38a5" {
		t.Error(got)
	}
}
