// Package volumes checks, before the initramfs is left, that the encrypted volumes which are open
// are this node's, and that the root is on them. Whoever has the disk writes every header, so no
// header is believed: a volume is the node's if it reads as the node's own key decrypts it.
package volumes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/tecoperator/tec-operator/internal/node/luks"
)

// block is a block device's directory in sysfs.
type block string

func (b block) attribute(name string) string {
	content, _ := os.ReadFile(filepath.Join(string(b), name)) // one that it lacks is empty
	return strings.TrimSpace(string(content))
}

func (b block) node() string { return filepath.Join("/dev", filepath.Base(string(b))) }

func (b block) encrypted() bool {
	kind, ofCryptsetup := strings.CutPrefix(b.attribute("dm/uuid"), "CRYPT-")
	return ofCryptsetup && !strings.HasPrefix(kind, "VERITY-")
}

// under lists the devices that it is made of.
func (b block) under() []block {
	if b.attribute("partition") != "" {
		return []block{block(filepath.Dir(string(b)))}
	}
	return blocks(filepath.Join(string(b), "slaves", "*"))
}

func blocks(pattern string) (found []block) {
	links, _ := filepath.Glob(pattern) // the pattern is valid
	for _, link := range links {
		dir, _ := filepath.EvalSymlinks(link) // one that has gone is empty, and so not encrypted
		found = append(found, block(dir))
	}
	return found
}

// within reports whether all of the device lies on those volumes.
func (b block) within(volumes []block) bool {
	parts := b.under()
	return slices.Contains(volumes, b) || (len(parts) > 0 && !slices.ContainsFunc(parts, func(part block) bool { return !part.within(volumes) }))
}

// Check is what must hold of a boot.
type Check struct {
	// Root is where the root file system is mounted.
	Root string
	// Passphrases are those that the pin has given out in this boot.
	Passphrases [][]byte
	// DataOnly lets the root lie anywhere, and volumes that have no token of ours be open.
	DataOnly bool
	// Scratch is a directory in memory.
	Scratch string
}

// Run says what is wrong, if anything.
func (c Check) Run(ctx context.Context) error {
	var own []block
	for _, b := range blocks("/sys/block/dm-*") {
		if !b.encrypted() {
			continue
		} else if err := c.volume(ctx, b); err != nil {
			return fmt.Errorf("the open volume %s is not this node's: %w", b.attribute("dm/name"), err)
		}
		own = append(own, b)
	}
	if c.DataOnly {
		return nil
	}
	source, device, err := mountedAt(c.Root)
	if err == nil && (len(device) != 1 || !device[0].within(own)) {
		err = fmt.Errorf("the root, %s, is not on a volume that this node's key has opened", source)
	}
	return err
}

func (c Check) volume(ctx context.Context, b block) error {
	backing := b.under()
	if len(backing) != 1 {
		return errors.New("it does not lie on one device")
	}
	raw := luks.Device(backing[0].node())
	if c.DataOnly {
		if header, err := raw.Header(ctx); err != nil || len(header.Tokens) == 0 {
			return nil //nolint:nilerr // it is not for our pin
		}
	}
	return Verify(ctx, raw, b.node(), c.Passphrases, c.Scratch)
}

// mountedAt gives the device of the topmost mount there, if it has one.
func mountedAt(dir string) (source string, _ []block, _ error) {
	mounts, err := procfs.GetMounts()
	if err != nil {
		return "", nil, err
	}
	for _, m := range slices.Backward(mounts) {
		var stat unix.Stat_t
		switch {
		case m.MountPoint != dir:
		case m.FSType == "overlay" && m.Source == "composefs": // ostree makes it of the file system that it then mounts inside
			return mountedAt(filepath.Join(dir, "sysroot"))
		case m.FSType == "btrfs" && unix.Stat(m.Source, &stat) == nil: // it shows a device number of its own
			return m.Source, blocks(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))), nil
		default:
			return m.Source, blocks("/sys/dev/block/" + m.MajorMinorVer), nil
		}
	}
	return "", nil, fmt.Errorf("nothing is mounted at %s", dir)
}
