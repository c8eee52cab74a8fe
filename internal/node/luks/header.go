package luks

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

const (
	maxSlots = 32
	// copyType is that of a token with a recovery copy. It names no slot, so clevis and systemd ignore it.
	copyType = "tec-recovery"
)

// Header is what we need of a LUKS2 header.
type Header struct {
	Slots []Slot
	// Tokens are those of our pin, by id.
	Tokens []Token
	// Copies are the recovery copies, by their tokens' ids. One that does not parse is empty.
	Copies map[int]pin.RecoveryCopy
	// Foreign are the slots that other tokens claim.
	Foreign []Slot
	// Segments say how the data is encrypted, and SlotCiphers how each slot is.
	Segments    []Segment
	SlotCiphers map[Slot]string
	// Opaque is set if some clevis token may depend on our pin in a way that we cannot
	// rewrite: inside sss, or in a form that does not parse.
	Opaque bool
}

// Segment is a run of sectors under one key. A volume has several only while it is being reencrypted.
type Segment struct {
	Cipher     string `json:"encryption"`
	Offset     int64  `json:"offset,string"`
	IVTweak    uint64 `json:"iv_tweak,string"`
	SectorSize int    `json:"sector_size"`
}

// Token is one of our pin. It has no slot while it is a draft, or once its slot is gone.
type Token struct {
	*pin.Token
	ID    int
	Slots []Slot
	// JWE is its compact form.
	JWE string
}

type flatJWE struct {
	Ciphertext   string `json:"ciphertext"`
	EncryptedKey string `json:"encrypted_key"`
	IV           string `json:"iv"`
	Protected    string `json:"protected"`
	Tag          string `json:"tag"`
}

type storedToken struct {
	Type     string          `json:"type"`
	Keyslots []string        `json:"keyslots"`
	JWE      flatJWE         `json:"jwe,omitzero"`
	Copy     json.RawMessage `json:"tec-recovery,omitempty"`
}

// ParseHeader reads the header's JSON.
func ParseHeader(metadata []byte) (*Header, error) {
	var stored struct {
		Keyslots map[Slot]struct{ Area struct{ Encryption string } } `json:"keyslots"`
		Segments map[int]Segment                                     `json:"segments"`
		Tokens   map[int]storedToken                                 `json:"tokens"`
	}
	if err := json.Unmarshal(metadata, &stored); err != nil {
		return nil, fmt.Errorf("its LUKS2 metadata is not valid: %w", err)
	}
	h := &Header{Slots: slices.Sorted(maps.Keys(stored.Keyslots)), Copies: map[int]pin.RecoveryCopy{}}
	h.Segments, h.SlotCiphers = slices.Collect(maps.Values(stored.Segments)), map[Slot]string{}
	for slot, s := range stored.Keyslots {
		h.SlotCiphers[slot] = s.Area.Encryption
	}
	for _, id := range slices.Sorted(maps.Keys(stored.Tokens)) {
		t := stored.Tokens[id]
		var slots []Slot
		for _, s := range t.Keyslots {
			n, err := strconv.Atoi(s)
			if err != nil {
				return nil, fmt.Errorf("its token %d names the slot %.20q", id, s)
			}
			slots = append(slots, Slot(n))
		}
		jwe := strings.Join([]string{t.JWE.Protected, t.JWE.EncryptedKey, t.JWE.IV, t.JWE.Ciphertext, t.JWE.Tag}, ".")
		if parsed, err := pin.ParseToken([]byte(jwe)); err == nil && t.Type == "clevis" {
			h.Tokens = append(h.Tokens, Token{parsed, id, slots, jwe})
		} else if t.Type == copyType && len(slots) == 0 {
			var c pin.RecoveryCopy
			_ = json.Unmarshal(t.Copy, &c) // a damaged one fails its MAC, and is replaced
			h.Copies[id] = c
		} else {
			h.Foreign = append(h.Foreign, slots...)
			h.Opaque = h.Opaque || (t.Type == "clevis" && usesOurPin(t.JWE.Protected))
		}
	}
	return h, nil
}

// usesOurPin looks through sss, which keeps each share's JWE in its own header.
func usesOurPin(protected string) bool {
	var header struct {
		Clevis struct {
			Pin string
			SSS struct{ JWE []string }
		}
	}
	raw, err := base64.RawURLEncoding.DecodeString(protected)
	if err != nil || json.Unmarshal(raw, &header) != nil {
		return true
	}
	return header.Clevis.Pin == pin.Name || slices.ContainsFunc(header.Clevis.SSS.JWE, func(share string) bool {
		inner, _, _ := strings.Cut(share, ".")
		return usesOurPin(inner)
	})
}

// FreeSlot returns the next that is empty after the given one, or failing that the first.
func (h *Header) FreeSlot(after Slot) (Slot, error) {
	for i := range Slot(maxSlots) {
		slot := (after + 1 + i) % maxSlots
		if !slices.Contains(h.Slots, slot) {
			return slot, nil
		}
	}
	return 0, errors.New("all its key slots are in use")
}

// Unclaimed returns the slots that no token names.
func (h *Header) Unclaimed() []Slot {
	return slices.DeleteFunc(slices.Clone(h.Slots), func(s Slot) bool {
		return slices.Contains(h.Foreign, s) || slices.ContainsFunc(h.Tokens, func(t Token) bool { return slices.Contains(t.Slots, s) })
	})
}

func encodeToken(jwe string, slots []Slot) ([]byte, error) {
	parts := strings.Split(jwe, ".")
	if len(parts) != 5 {
		return nil, errors.New("the token is not a compact JWE")
	}
	t := storedToken{Type: "clevis", Keyslots: []string{}, JWE: flatJWE{Protected: parts[0], EncryptedKey: parts[1], IV: parts[2], Ciphertext: parts[3], Tag: parts[4]}}
	for _, slot := range slots {
		t.Keyslots = append(t.Keyslots, slot.String())
	}
	return json.Marshal(t)
}
