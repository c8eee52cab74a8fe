package volumes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/tecoperator/tec-operator/internal/wire/cmdline"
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
	if b == "" {
		return false
	}
	parts := b.under()
	return slices.Contains(volumes, b) || (len(parts) > 0 && !slices.ContainsFunc(parts, func(part block) bool { return !part.within(volumes) }))
}

// mount is a mounted file system. Its device is empty if it has none.
type mount struct {
	source, kind string
	device       block
}

// mountedAt gives the topmost one there.
func mountedAt(dir string) (mount, error) {
	mounts, err := procfs.GetMounts()
	if err != nil {
		return mount{}, err
	}
	for _, m := range slices.Backward(mounts) {
		var stat unix.Stat_t
		number := m.MajorMinorVer
		switch {
		case m.MountPoint != dir:
			continue
		case m.FSType == "overlay" && strings.HasPrefix(m.Source, "composefs"): // it is made of the file system that is then mounted inside
			return mountedAt(filepath.Join(dir, "sysroot"))
		case m.FSType == "btrfs" && unix.Stat(m.Source, &stat) == nil: // it shows a device number of its own
			number = fmt.Sprintf("%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))
		}
		device, _ := filepath.EvalSymlinks("/sys/dev/block/" + number)
		return mount{m.Source, m.FSType, block(device)}, nil
	}
	return mount{}, fmt.Errorf("nothing is mounted at %s", dir)
}

// verifiedBy fails unless the kernel checks each block against that digest.
func (m mount) verifiedBy(ctx context.Context, want cmdline.Root) error {
	var table []byte
	var err error
	if name := m.device.attribute("dm/name"); m.device != "" && name != "" {
		table, err = exec.CommandContext(ctx, "dmsetup", "table", "--", name).Output()
	}
	const targetAt, digestAt = 2, 11
	if f := strings.Fields(string(table)); len(f) <= digestAt || f[targetAt] != "verity" || !strings.EqualFold(f[digestAt], want.Digest) {
		return errors.Join(fmt.Errorf("%s is not verified by %s, which the command line has", m.source, want), err)
	}
	return nil
}
