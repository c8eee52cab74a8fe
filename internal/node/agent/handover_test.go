package agent

import (
	"slices"
	"testing"
)

const systemdLog = "\x1e" + `{"pcr":11,"digests":[{"hashAlg":"sha256","digest":"aa"}],"content_type":"systemd"}` + "\n" +
	"\x1e" + `{"pcr":15,"digests":[{"hashAlg":"sha1","digest":"bb"},{"hashAlg":"sha256","digest":"cc"}]}` + "\n" +
	"\x1e" + `{"nv_index":1,"digests":[{"hashAlg":"sha256","digest":"dd"}]}` + "\n" +
	"\x1e" + `{"pcr":15,"digests":[{"hashAlg":"sha256","digest":"ee"}]}` + "\n" +
	"\x1e" + `{"pcr":15,"dig`

func TestEventsIn(t *testing.T) {
	if got := eventsIn([]byte(systemdLog), volumePCR); !slices.Equal(got, []string{"cc", "ee"}) {
		t.Fatal(got)
	}
}

func FuzzEventsIn(f *testing.F) {
	f.Add([]byte(systemdLog))
	f.Fuzz(func(t *testing.T, log []byte) {
		// A log only grows, and what was read of it stays.
		if before, after := eventsIn(log, volumePCR), eventsIn(slices.Concat(log, []byte(systemdLog)), volumePCR); !slices.Equal(append(before, "cc", "ee"), after) {
			t.Fatal(before, after)
		}
	})
}
