package volumes_test

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/node/volumes"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
	"github.com/tecoperator/tec-operator/test/fixture"
	"github.com/tecoperator/tec-operator/test/harness"
)

// A file with the plain content stands for the mapping that the kernel would make.
func TestOnlyAVolumeUnderTheNodesKeyPasses(t *testing.T) {
	const own = "the node's passphrase"
	dir, content := t.TempDir(), make([]byte, 1<<20)
	_, _ = rand.Read(content)
	token := fixture.Must(pin.Seal(pin.Settings{Servers: []pin.Server{{URL: "http://broker"}}, Path: kbs.ResourcePath("id")}, kbs.NewDiskKey(), []byte(own)))
	encrypted := func(passphrase string, options ...string) string {
		return fixture.Encrypted(content, dir, passphrase, options...)
	}
	formatted := func(options ...string) string {
		file := filepath.Join(t.TempDir(), "disk")
		fixture.Check(os.WriteFile(file, make([]byte, 20<<20), 0o600))
		fixture.Must(harness.Run(t.Context(), nil, []byte(own), "cryptsetup",
			append([]string{"luksFormat", "-q", "--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000", "--key-file", "-", file}, options...)...))
		return file
	}
	for name, c := range map[string]struct {
		disk    string
		mapped  []byte
		refusal string
	}{
		"its own":                      {encrypted(own, "--sector-size", "512"), content, ""},
		"its own, with large sectors":  {encrypted(own, "--sector-size", "4096"), content, ""},
		"a copy of the token":          {encrypted("the attacker's"), content, "opens none of its slots"},
		"its slot, but another's data": {encrypted(own), bytes.Repeat([]byte{1}, len(content)), "another key"},
		"a null cipher":                {withNullCipher(formatted()), content, "cipher_null"},
		"a weak cipher":                {formatted("--cipher", "aes-cbc-plain"), content, "aes-cbc-plain"},
		"a weak slot":                  {formatted("--keyslot-cipher", "aes-ecb", "--keyslot-key-size", "256"), content, "its slot 0 has the cipher"},
	} {
		mapped := filepath.Join(t.TempDir(), "mapped")
		fixture.Check(os.WriteFile(mapped, c.mapped, 0o600))
		fixture.Check(luks.Device(c.disk).AddToken(t.Context(), token, 0))
		found, err := volumes.Verify(t.Context(), luks.Device(c.disk), "a:b", mapped, [][]byte{[]byte("another of this boot"), []byte(own)}, dir)
		if (err == nil) != (c.refusal == "") || (err != nil && !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %v; want %q", name, err, c.refusal)
		} else if err == nil {
			// The formula is systemd's; cryptsetup and openssl work it out.
			want := fixture.Must(harness.Run(t.Context(), nil, []byte(own), "bash", "-ec", `
				cryptsetup luksDump -q --dump-master-key --master-key-file "$0.key" --key-file - "$0" >/dev/null
				printf %s 'cryptsetup:a\x3ab:'"$(cryptsetup luksUUID "$0")" | openssl dgst -sha256 -binary -mac HMAC -macopt "hexkey:$(od -An -v -tx1 "$0.key" | tr -d ' \n')"`, c.disk))
			if !bytes.Equal(found.Identity[:], want) {
				t.Errorf("%s: its identity is %x, not %x", name, found.Identity, want)
			}
		}
	}
}

// withNullCipher rewrites the header, since cryptsetup formats such a volume only with the device mapper.
func withNullCipher(file string) string {
	const headerSize, checksumAt = 16384, 448
	disk := fixture.Must(os.ReadFile(file))
	for header := range slices.Chunk(disk[:2*headerSize], headerSize) {
		copy(header[bytes.LastIndex(header, []byte("aes-xts-plain64")):], "cipher_null-ecb")
		clear(header[checksumAt:][:sha256.Size])
		checksum := sha256.Sum256(header)
		copy(header[checksumAt:], checksum[:])
	}
	fixture.Check(os.WriteFile(file, disk, 0o600))
	return file
}
