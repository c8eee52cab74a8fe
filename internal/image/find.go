// Package image gets boot files out of a registry or a directory.
package image

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/tecoperator/tec-operator/internal/boot"
)

// maxFilesOfAKind keeps the combinations of one image's files, and its status, small.
const maxFilesOfAKind = 16

// ErrUnusable is wrapped by errors in an image's content, which no retry can cure.
var ErrUnusable = errors.New("unusable image")

// ErrNoBootFiles is wrapped when an image has nothing that could boot.
var ErrNoBootFiles = errors.New("no boot files")

type unusableError struct{ error }

func (e unusableError) Unwrap() []error { return []error{e.error, ErrUnusable} }

func unusable(format string, args ...any) error {
	return unusableError{fmt.Errorf(format, args...)}
}

// layout gives the patterns under which each kind of boot file is found.
type layout struct {
	shim, grub, kernel []string
}

// bootc is where bootable container images keep their boot files.
var bootc = layout{
	shim:   loaderPatterns("shim"),
	grub:   loaderPatterns("grub"),
	kernel: []string{"usr/lib/modules/*/vmlinuz"},
}

// loose is a directory that holds just the files of one boot.
var loose = layout{
	shim:   []string{"shimx64.efi", "shimaa64.efi"},
	grub:   []string{"grubx64.efi", "grubaa64.efi"},
	kernel: []string{"vmlinuz"},
}

func loaderPatterns(name string) []string {
	var patterns []string
	for _, dir := range []string{"usr/lib/bootupd/updates/EFI/*", "usr/lib/efi/*/*/EFI/*"} {
		patterns = append(patterns, dir+"/"+name+"x64.efi", dir+"/"+name+"aa64.efi")
	}
	return patterns
}

// finder collects files and remembers the first error.
type finder struct {
	root *node
	err  error
}

func (f *finder) files(patterns ...string) []boot.File {
	var files []boot.File
	for _, pattern := range patterns {
		matches, err := f.root.glob(pattern)
		if f.err == nil && len(files)+len(matches) > maxFilesOfAKind {
			err = unusable("more than %d files match %s", maxFilesOfAKind, pattern)
		}
		if f.err = errors.Join(f.err, err); f.err != nil {
			return nil
		}
		for _, m := range matches {
			content, err := m.node.content()
			if err != nil {
				f.err = fmt.Errorf("reading %q: %w", m.path, err)
				return nil
			}
			files = append(files, boot.File{Path: m.path, Content: content})
		}
	}
	return files
}

func (l layout) find(root *node) (boot.Files, error) {
	f := finder{root: root}
	files := boot.Files{Shims: f.files(l.shim...), GRUBs: f.files(l.grub...)}
	for _, kernel := range f.files(l.kernel...) {
		k := boot.KernelFiles{Kernel: kernel}
		if dir := path.Dir(kernel.Path); dir != "." {
			k.Version = path.Base(dir)
		}
		files.Kernels = append(files.Kernels, k)
	}
	if f.err != nil {
		return boot.Files{}, f.err
	}

	var missing []string
	need := func(found int, what string, patterns []string) {
		if found == 0 {
			missing = append(missing, fmt.Sprintf("no %s at %s", what, strings.Join(patterns, " or ")))
		}
	}
	need(len(files.Shims), "shim", l.shim)
	need(len(files.GRUBs), "GRUB", l.grub)
	need(len(files.Kernels), "kernel", l.kernel)
	if len(missing) > 0 {
		return boot.Files{}, unusable("%w to start a node with: %s", ErrNoBootFiles, strings.Join(missing, "; "))
	}
	return files, nil
}
