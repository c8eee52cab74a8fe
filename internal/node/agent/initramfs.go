package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tecoperator/tec-operator/internal/node/volumes"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// initramfs is a directory that the dracut module makes, and that goes with the initramfs. It has the
// choices that were made when the image was built, and what the pin has done in this boot.
type initramfs string

const defaultInitramfs = "/etc/tec-agent-initrd"

func (i initramfs) path(name string) string { return filepath.Join(string(i), name) }

func (i initramfs) has(name string) bool {
	_, err := os.Stat(i.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (i initramfs) running() bool  { return i.has(".") }
func (i initramfs) dataOnly() bool { return i.has("data-volumes") }

func (i initramfs) passphraseFiles() []string {
	files, _ := filepath.Glob(i.path("passphrase-*")) // the pattern is valid
	return files
}

var errTwoKeys = errors.New("a volume needs another disk key than the one that this boot has used")

// giveOut notes a passphrase that the pin is about to give out. In one boot they must all be under one key:
// a token can name any broker, so a second key may be that of whoever attached the volume.
func (i initramfs) giveOut(key kbs.DiskKey, passphrase []byte) error {
	if !i.running() {
		return nil
	}
	// Of several that race, one makes the link.
	if err := os.Symlink(key.Checksum(), i.path("key")); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	} else if first, err := os.Readlink(i.path("key")); !i.dataOnly() && (err != nil || first != key.Checksum()) {
		// Nothing says which of the two is the node's, so the first must not pass either.
		return errors.Join(errTwoKeys, err, os.WriteFile(i.path("two-keys"), nil, 0o600))
	}
	// clevis asks again and again for a volume that its answer does not open, so the name must repeat.
	return os.WriteFile(i.path(fmt.Sprintf("passphrase-%x", sha256.Sum256(passphrase))), passphrase, 0o600)
}

// checkRoot fails unless the boot may go on to the root that is mounted there.
func (i initramfs) checkRoot(ctx context.Context, root string) error {
	if i.has("two-keys") {
		return errTwoKeys
	}
	check := volumes.Check{Root: filepath.Clean(root), DataOnly: i.dataOnly(), Scratch: string(i)}
	for _, file := range i.passphraseFiles() {
		passphrase, err := os.ReadFile(file)
		if err != nil {
			return err
		} else if len(passphrase) > 0 { // else it is being written
			check.Passphrases = append(check.Passphrases, passphrase)
		}
	}
	return check.Run(ctx)
}

func (i initramfs) forget() (err error) {
	for _, file := range i.passphraseFiles() {
		err = errors.Join(err, os.Remove(file))
	}
	return err
}
