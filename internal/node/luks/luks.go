// Package luks reads and changes a LUKS2 header through cryptsetup. Each change is one run
// of it, which the header's two copies make atomic. No passphrase goes in an argument or a file.
package luks

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// Cipher is cryptsetup's default, and the only one that a node accepts.
const Cipher = "aes-xts-plain64"

// Device is the path of a LUKS2 volume.
type Device string

// Slot numbers a key slot.
type Slot int

func (s Slot) String() string { return strconv.Itoa(int(s)) }

// wrongPassphrase is cryptsetup's exit status for that.
const wrongPassphrase = 2

// run gives cryptsetup one input on stdin, and another, unless nil, as /dev/fd/3.
func (d Device) run(ctx context.Context, stdin, third []byte, action []string, operands ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "cryptsetup", slices.Concat(action, []string{"--", string(d)}, operands)...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &stderr
	out, err := output(cmd, third)
	if err != nil {
		return nil, fmt.Errorf("cryptsetup %s on %s: %w: %s", action[0], d, err, text.Line(stderr.String(), 300))
	}
	return out, nil
}

func output(cmd *exec.Cmd, third []byte) ([]byte, error) {
	if third != nil {
		r, w, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		defer r.Close()
		_, err = w.Write(third) // far less than a pipe holds
		if err = errors.Join(err, w.Close()); err != nil {
			return nil, err
		}
		cmd.ExtraFiles = []*os.File{r}
	}
	return cmd.Output()
}

// Header reads the header.
func (d Device) Header(ctx context.Context) (*Header, error) {
	out, err := d.run(ctx, nil, nil, []string{"luksDump", "--dump-json-metadata"})
	if err != nil {
		return nil, err
	}
	h, err := ParseHeader(out)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d, err)
	}
	return h, nil
}

// Opens reports whether the passphrase opens that slot. It maps nothing.
func (d Device) Opens(ctx context.Context, slot Slot, passphrase []byte) (bool, error) {
	_, err := d.run(ctx, passphrase, nil, []string{"open", "--test-passphrase", "--key-slot", slot.String(), "--key-file", "-"})
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == wrongPassphrase {
		return false, nil
	}
	return err == nil, err
}

// AddSlot fills a free slot. The new passphrase must be random, as it is hardly stretched.
func (d Device) AddSlot(ctx context.Context, slot Slot, existing, added []byte) error {
	_, err := d.run(ctx, existing, added, []string{
		"luksAddKey", "-q", "--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000", "--key-slot", slot.String(), "--key-file", "-",
	}, "/dev/fd/3")
	return err
}

// KillSlot wipes a slot, if the passphrase opens another. Beware that cryptsetup also wipes
// the last slot, for that slot's own passphrase.
func (d Device) KillSlot(ctx context.Context, slot Slot, remaining []byte) error {
	_, err := d.run(ctx, remaining, nil, []string{"luksKillSlot", "--key-file", "-"}, slot.String())
	return err
}

// AddToken stores a compact JWE as clevis does. Without a slot, clevis ignores it.
func (d Device) AddToken(ctx context.Context, jwe string, slots ...Slot) error {
	token, err := encodeToken(jwe, slots)
	if err == nil {
		_, err = d.run(ctx, token, nil, []string{"token", "import"})
	}
	return err
}

// AddCopy stores a recovery copy, in a token of its own.
func (d Device) AddCopy(ctx context.Context, c pin.RecoveryCopy) (err error) {
	t := storedToken{Type: copyType, Keyslots: []string{}}
	if t.Copy, err = json.Marshal(c); err != nil {
		return err
	}
	token, err := json.Marshal(t)
	if err == nil {
		_, err = d.run(ctx, token, nil, []string{"token", "import"})
	}
	return err
}

// RemoveToken removes a token, and leaves its slot.
func (d Device) RemoveToken(ctx context.Context, id int) error {
	_, err := d.run(ctx, nil, nil, []string{"token", "remove", "--token-id", strconv.Itoa(id)})
	return err
}

// CopyHeader writes the header and its slots to a new file, which can be used as a Device.
func (d Device) CopyHeader(ctx context.Context, file string) (Device, error) {
	_, err := d.run(ctx, nil, nil, []string{"luksHeaderBackup", "--header-backup-file", file})
	return Device(file), err
}

// VolumeKey gives the key in a slot, or nil if the passphrase does not open that.
func (d Device) VolumeKey(ctx context.Context, slot Slot, passphrase []byte) ([]byte, error) {
	out, err := d.run(ctx, passphrase, nil, []string{"luksDump", "-q", "--dump-master-key", "--key-slot", slot.String(), "--key-file", "-"})
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == wrongPassphrase {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// The header's own text comes first, and may hold these words too.
	const label = "MK dump:"
	at := bytes.LastIndex(out, []byte(label))
	key, err := hex.DecodeString(string(bytes.Join(bytes.Fields(out[min(at+len(label), len(out)):]), nil)))
	if at < 0 || err != nil || len(key) == 0 {
		return nil, fmt.Errorf("cryptsetup shows no volume key for %s", d)
	}
	return key, nil
}

// UUID reads the header's.
func (d Device) UUID(ctx context.Context) (string, error) {
	out, err := d.run(ctx, nil, nil, []string{"luksUUID"})
	return string(bytes.TrimSpace(out)), err
}

const (
	// HeaderSize is that of a header from NewHeader, with its slots.
	HeaderSize = 32<<10 + 8<<20
	// DataOffset is where the data starts behind such a header.
	DataOffset = 16 << 20
)

// NewHeader makes a header for the device in a new file, with a random passphrase in slot 0. It leaves the device as it is.
func (d Device) NewHeader(ctx context.Context, file, label string, passphrase []byte) (Device, error) {
	_, err := d.run(ctx, passphrase, nil, []string{
		"luksFormat", "-q", "--type", "luks2", "--cipher", Cipher, "--label", label, "--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000", "--key-file", "-",
		"--header", file, "--luks2-keyslots-size", "8M", "--offset", strconv.Itoa(DataOffset / 512),
	})
	return Device(file), err
}

// Open maps the volume under that name.
func (d Device) Open(ctx context.Context, name string, passphrase []byte) error {
	_, err := d.run(ctx, passphrase, nil, []string{"open", "--key-file", "-"}, name)
	return err
}

// Mapped is the device of an open volume.
func Mapped(name string) Device { return Device("/dev/mapper/" + name) }

// Close removes a Mapped device, if it is there.
func (d Device) Close(ctx context.Context) error {
	if _, err := os.Stat(string(d)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	_, err := d.run(ctx, nil, nil, []string{"close"})
	return err
}
