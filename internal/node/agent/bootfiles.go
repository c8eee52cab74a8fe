package agent

import (
	"bytes"
	"context"
	"crypto/sha256"
	"iter"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/tecoperator/tec-operator/internal/wire/eventlog"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// grubPath is how GRUB describes a file in the log: its device, if any, and its path there.
var grubPath = regexp.MustCompile(`^(?:\([^)]*\))?(/[^\x00]*)\x00?$`)

// asGRUBReads has the mount options of each file system that is searched. Like GRUB, none replays its journal.
var asGRUBReads = map[string]string{"vfat": "", "ext2": "", "ext3": "noload", "ext4": "noload", "xfs": "norecovery", "btrfs": "rescue=nologreplay"}

// bootFiles finds what GRUB read before the kernel, so that the broker can see that it was only configuration.
type bootFiles struct {
	// missing has the paths of those not yet found, by their digests.
	missing map[[sha256.Size]byte]string
	found   [][]byte
	size    int
}

func newBootFiles(rawLog []byte) *bootFiles {
	f := &bootFiles{missing: map[[sha256.Size]byte]string{}}
	log, err := eventlog.Parse(rawLog)
	if err != nil {
		return f // the broker says what is wrong with it
	}
	// Two are the kernel and the initramfs, and the broker lets one more go unexplained.
	for _, e := range log.PCRs[9] {
		if found := grubPath.FindSubmatch(e.Data); found != nil && len(log.PCRs[9]) > 3 {
			f.missing[e.Digest] = strings.TrimPrefix(path.Clean(string(found[1])), "/")
		}
	}
	return f
}

// recall takes those that the initramfs has found, since a running system changes them.
func (f *bootFiles) recall(file string) {
	kept, _ := readJSON[[][]byte](file)
	for _, content := range kept {
		if digest := sha256.Sum256(content); f.missing[digest] != "" {
			f.found, f.size = append(f.found, content), f.size+len(content)
			delete(f.missing, digest)
		}
	}
}

// searchIn takes a file only if it has the digest that was measured, so the log cannot have any other sent.
func (f *bootFiles) searchIn(dir string) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return
	}
	defer root.Close()
	maps.DeleteFunc(f.missing, func(digest [sha256.Size]byte, name string) bool {
		if info, err := root.Stat(name); err != nil || !info.Mode().IsRegular() {
			return false
		} else if info.Size() > int64(kbs.MaxBootFiles-f.size) {
			return true // as a kernel is
		}
		content, err := root.ReadFile(name)
		versions := append(beforeSaving(content), content)
		at := slices.IndexFunc(versions, func(v []byte) bool { return sha256.Sum256(v) == digest })
		if err != nil || at < 0 {
			return false
		} else if content = versions[at]; eventlog.IsPlain(content) {
			f.found, f.size = append(f.found, content), f.size+len(content)
		}
		return true
	})
}

// beforeSaving gives what an environment block may have held before GRUB saved one more variable in it. Ubuntu's
// configuration reads the block twice and then sets recordfail, which would leave two reads unexplained.
func beforeSaving(block []byte) (versions [][]byte) {
	const size = 1024
	if len(block) != size || !bytes.HasPrefix(block, []byte("# GRUB Environment Block\n")) {
		return nil
	}
	at := 0
	for line := range bytes.Lines(block) {
		versions = append(versions, slices.Concat(block[:at], block[at+len(line):], bytes.Repeat([]byte("#"), len(line))))
		at += len(line)
	}
	return versions
}

func (f *bootFiles) searchDisks(ctx context.Context, scratch initramfs) {
	if len(f.missing) == 0 {
		return
	}
	for dir := range fileSystems(ctx, scratch, "vfat", "ext4", "ext3", "ext2", "xfs", "btrfs") {
		if f.searchIn(dir); len(f.missing) == 0 {
			return
		}
	}
}

// fileSystems gives the directory of each one of those kinds that is mounted. In an initramfs, which has
// a scratch directory, it then mounts each other one for a moment.
func fileSystems(ctx context.Context, scratch initramfs, kinds ...string) iter.Seq[string] {
	return func(yield func(string) bool) {
		mounts, _ := procfs.GetMounts() // with none, the caller says what is missing
		for _, m := range mounts {
			if slices.Contains(kinds, m.FSType) && !yield(m.MountPoint) {
				return
			}
		}
		dir, err := os.MkdirTemp(string(scratch), "boot")
		if err != nil {
			return
		}
		defer os.Remove(dir)
		for _, kind := range kinds {
			for _, device := range devicesOfType(ctx, kind) {
				// The root is about to be mounted from a mapped device, and a loader reads from few.
				if strings.HasPrefix(device, "/dev/mapper/") ||
					unix.Mount(device, dir, kind, unix.MS_RDONLY|unix.MS_NODEV|unix.MS_NOEXEC|unix.MS_NOSUID, asGRUBReads[kind]) != nil {
					continue
				}
				more := yield(dir)
				if _ = unix.Unmount(dir, unix.MNT_DETACH); !more {
					return
				}
			}
		}
	}
}
