package luks

import (
	"encoding/base64"
	"fmt"
	"os"
	"testing"
)

func TestFreeSlotComesAfterTheOldOneUntilNoneIsLeftThere(t *testing.T) {
	h := &Header{Slots: []Slot{0, 4, 5, 30, 31}}
	for after, want := range map[Slot]Slot{0: 1, 4: 6, 30: 1, 31: 1} {
		if got, err := h.FreeSlot(after); got != want || err != nil {
			t.Errorf("after %d: %d, %v; want %d", after, got, err, want)
		}
	}
}

func TestOurPinIsFoundInsideSSS(t *testing.T) {
	protected := func(header string) string { return base64.RawURLEncoding.EncodeToString([]byte(header)) }
	for share, want := range map[string]bool{"trustee": true, "tang": false} {
		outer := protected(`{"clevis":{"pin":"sss","sss":{"jwe":["` + protected(`{"clevis":{"pin":"`+share+`"}}`) + `..a.b.c"]}}}`)
		h, err := ParseHeader(fmt.Appendf(nil, `{"keyslots":{"0":{},"1":{}},"tokens":{"0":{"type":"clevis","keyslots":["1"],"jwe":{"protected":%q}}}}`, outer))
		if err != nil || h.Opaque != want || fmt.Sprint(h.Unclaimed()) != "[0]" {
			t.Errorf("%s: %+v, %v", share, h, err)
		}
	}
}

func FuzzParseHeader(f *testing.F) {
	metadata, err := os.ReadFile("../../keys/backup/testdata/luks-metadata.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(metadata)
	f.Fuzz(func(_ *testing.T, metadata []byte) {
		if h, err := ParseHeader(metadata); err == nil {
			h.Unclaimed()
			_, _ = h.FreeSlot(0)
		}
	})
}
