package luks

import (
	"encoding/base64"
	"fmt"
	"os"
	"reflect"
	"testing"

	"github.com/tecoperator/tec-operator/internal/wire/pin"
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

// withCopies has a good recovery copy, two damaged ones, and a token that has their type but claims a slot.
const withCopies = `{"keyslots":{"0":{},"1":{}},"tokens":{
	"2":{"type":"tec-recovery","keyslots":[],"tec-recovery":{"path":"default/a/root","age":"YWdl","mac":"bWFj"}},
	"3":{"type":"tec-recovery","keyslots":[],"tec-recovery":7},
	"4":{"type":"tec-recovery","keyslots":[]},
	"5":{"type":"tec-recovery","keyslots":["1"]}}}`

func TestRecoveryCopiesAreFoundAndADamagedOneHidesNothing(t *testing.T) {
	want := &Header{
		Slots: []Slot{0, 1}, Foreign: []Slot{1}, SlotCiphers: map[Slot]string{0: "", 1: ""},
		Copies: map[int]pin.RecoveryCopy{2: {Path: "default/a/root", Age: []byte("age"), MAC: []byte("mac")}, 3: {}, 4: {}},
	}
	if h, err := ParseHeader([]byte(withCopies)); err != nil || !reflect.DeepEqual(h, want) {
		t.Fatalf("%+v, %v", h, err)
	}
}

func FuzzParseHeader(f *testing.F) {
	metadata, err := os.ReadFile("../../keys/backup/testdata/luks-metadata.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(metadata)
	f.Add([]byte(withCopies))
	f.Fuzz(func(_ *testing.T, metadata []byte) {
		if h, err := ParseHeader(metadata); err == nil {
			h.Unclaimed()
			_, _ = h.FreeSlot(0)
		}
	})
}
