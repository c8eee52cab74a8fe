package pin

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

const clevisHeader jose.HeaderKey = "clevis"

type tokenHeader struct {
	Pin string `json:"pin"`
	Settings
	// Listed is where clevis looks for a pin's settings, and "clevis luks list" leaves out a slot without it.
	// It is empty: the stock pin reads them beside it, and clevis prints only those of its own pins.
	Listed struct{} `json:"trustee"`
}

// TokenSettings returns the settings as a token keeps them.
func (c Config) TokenSettings() (Settings, error) {
	s := c.Settings
	if s.InitData == nil {
		return s, nil
	}
	var data map[string]string
	if err := json.Unmarshal([]byte(*s.InitData), &data); err != nil {
		return s, fmt.Errorf(`the pin's "initdata" is not a JSON object of strings: %w`, err)
	}
	var toml strings.Builder
	toml.WriteString("version = \"0.1.0\"\nalgorithm = \"sha256\"\n\n[data]\n")
	for _, key := range slices.Sorted(maps.Keys(data)) {
		fmt.Fprintf(&toml, "%s = %s\n", tomlString(key), tomlString(data[key]))
	}
	s.InitData = new(toml.String())
	return s, nil
}

func tomlString(s string) string {
	quoted := []byte{'"'}
	for _, r := range s {
		if r < ' ' || r == 0x7f || r == '"' || r == '\\' {
			quoted = fmt.Appendf(quoted, `\u%04X`, r)
		} else {
			quoted = append(quoted, string(r)...)
		}
	}
	return string(quoted) + `"`
}

// Seal encrypts a LUKS passphrase under the disk key, as a compact JWE.
func Seal(settings Settings, key kbs.DiskKey, plaintext []byte) (string, error) {
	options := (&jose.EncrypterOptions{}).WithHeader(clevisHeader, tokenHeader{Pin: Name, Settings: settings})
	encrypter, err := jose.NewEncrypter(jose.A256GCM, jose.Recipient{Algorithm: jose.DIRECT, Key: key.Bytes()}, options)
	if err != nil {
		return "", err
	}
	jwe, err := encrypter.Encrypt(plaintext)
	if err != nil {
		return "", err
	}
	return jwe.CompactSerialize()
}

// Token is a sealed passphrase. Its settings are not authenticated until it opens.
type Token struct {
	Settings
	// Compact is the JWE as it was read.
	Compact string
	jwe     *jose.JSONWebEncryption
}

// ParseToken reads a JWE that either pin made.
func ParseToken(input []byte) (*Token, error) {
	jwe, err := jose.ParseEncryptedCompact(string(input), []jose.KeyAlgorithm{jose.DIRECT}, []jose.ContentEncryption{jose.A256GCM})
	if err != nil {
		return nil, fmt.Errorf("the input is not a JWE of this pin: %w", err)
	}
	var header tokenHeader
	raw, err := json.Marshal(jwe.Header.ExtraHeaders[clevisHeader])
	if err == nil {
		err = json.Unmarshal(raw, &header)
	}
	if err != nil {
		return nil, fmt.Errorf("the JWE's clevis header is not valid: %w", err)
	}
	if header.Pin != Name {
		return nil, fmt.Errorf("the JWE belongs to the pin %.40q, not %q", header.Pin, Name)
	}
	if err := header.clean(); err != nil {
		return nil, err
	}
	return &Token{Settings: header.Settings, Compact: string(input), jwe: jwe}, nil
}

// Open decrypts the passphrase.
func (t *Token) Open(key kbs.DiskKey) ([]byte, error) {
	plaintext, err := t.jwe.Decrypt(key.Bytes())
	if err != nil {
		return nil, errors.New("the broker's key does not open this token: the token was changed, or the Machine's key is not the one it was bound with")
	}
	return plaintext, nil
}
