package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/tecoperator/tec-operator/internal/node/volumes"
	"github.com/tecoperator/tec-operator/internal/wire/cmdline"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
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
func (i initramfs) giveOut(settings pin.Settings, key kbs.DiskKey, passphrase []byte) error {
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
	id, _, _ := kbs.ParseKeyPath(settings.Path)
	_ = os.Symlink(cmp.Or(id, "unknown"), i.path("machine")) // the first stands
	if err := writeJSON(i.settingsFile(passphrase), settings); err != nil {
		return err
	}
	// clevis asks again and again for a volume that its answer does not open, so the name must repeat.
	return os.WriteFile(i.path(fmt.Sprintf("passphrase-%x", sha256.Sum256(passphrase))), passphrase, 0o600)
}

// mayUse is false once this boot has used the key of a Machine with another id.
func (i initramfs) mayUse(id string) bool {
	if i.dataOnly() {
		return true
	}
	used, _ := os.Readlink(i.path("machine"))
	return used == "" || used == id
}

// checkRoot fails unless the boot may go on to the root that is mounted there. It gives the node's volume, if one is open.
func (i initramfs) checkRoot(ctx context.Context, root string, early bool) (*volumes.Own, error) {
	if i.has("two-keys") {
		return nil, errTwoKeys
	}
	line, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return nil, err
	}
	check := volumes.Check{Root: filepath.Clean(root), DataOnly: i.dataOnly(), Verified: cmdline.VerifiedRoot(string(line)), Early: early, Scratch: string(i)}
	for _, file := range i.passphraseFiles() {
		passphrase, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		} else if len(passphrase) > 0 { // else it is being written
			check.Passphrases = append(check.Passphrases, passphrase)
		}
	}
	return check.Run(ctx)
}

// identityFile has the identity of the volume that the passphrase opens, if that is the one that was measured.
func (i initramfs) identityFile(passphrase []byte) string {
	return i.path(fmt.Sprintf("identity-%x", sha256.Sum256(passphrase)))
}

// settingsFile has those of the token that held the passphrase. The disk key has proven them.
func (i initramfs) settingsFile(passphrase []byte) string {
	return i.path(fmt.Sprintf("settings-%x", sha256.Sum256(passphrase)))
}

// echo gives the console, if messages would not reach it otherwise: Ignition and clevis hide a pin's
// output. It also tells the module's hook that this boot is still waiting, and has not hung.
func (i initramfs) echo(line string) {
	if !i.has("console") {
		return
	}
	_ = os.WriteFile(i.path("waiting"), nil, 0o600)
	if _, err := unix.IoctlGetTermios(unix.Stderr, unix.TCGETS); err == nil {
		return
	} else if console, err := os.OpenFile(i.path("console"), os.O_WRONLY|os.O_APPEND|unix.O_NOCTTY, 0); err == nil {
		fmt.Fprintln(console, line)
		_ = console.Close()
	}
}

func (i initramfs) forget() (err error) {
	for _, file := range i.passphraseFiles() {
		err = errors.Join(err, os.Remove(file))
	}
	return err
}
