// Package image gets boot files out of a registry or a directory.
package image

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// maxFilesOfAKind keeps the combinations of one image's files, and its status, small.
const maxFilesOfAKind = 16

// ErrUnusable is wrapped by errors in an image's content, which no retry can cure.
var ErrUnusable = errors.New("unusable image")

// ErrNoBootFiles is wrapped when an image has nothing that could boot.
var ErrNoBootFiles = errors.New("no boot files")

// kindError is an error that also is one of our sentinels, without its words.
type kindError struct {
	error
	kind error
}

func (e kindError) Unwrap() []error { return []error{e.error, e.kind} }

// Unusable marks an error as one in an image's content.
func Unusable(err error) error { return kindError{err, ErrUnusable} }

func unusable(format string, args ...any) error { return Unusable(fmt.Errorf(format, args...)) }

// layout gives the patterns under which each kind of boot file is found.
type layout struct {
	shim, grub, systemdBoot, kernel, uki []string
	// initramfs holds the names that it may have, beside its kernel.
	initramfs []string
}

// bootc is where bootable container images keep their boot files.
var bootc = layout{
	shim:        loaderPatterns("shim"),
	grub:        loaderPatterns("grub"),
	systemdBoot: systemdBootPatterns("usr/lib/systemd/boot/efi/"),
	kernel:      []string{"usr/lib/modules/*/vmlinuz"},
	uki:         []string{"boot/EFI/Linux/*.efi", "usr/lib/modules/*/*.efi"},
	initramfs:   []string{initramfsName},
}

const initramfsName = "initramfs.img"

// loose is a directory that holds just the files of one boot.
var loose = layout{
	shim:        []string{"shimx64.efi", "shimaa64.efi"},
	grub:        []string{"grubx64.efi", "grubaa64.efi"},
	systemdBoot: systemdBootPatterns(""),
	kernel:      []string{"vmlinuz"},
	uki:         []string{"*.efi"},
	initramfs:   []string{initramfsName, "initrd.img", "initrd"},
}

// systemdBootPatterns include the signed copy, which bootctl installs if it is there.
func systemdBootPatterns(dir string) []string {
	var patterns []string
	for _, suffix := range []string{"x64.efi.signed", "x64.efi", "aa64.efi.signed", "aa64.efi"} {
		patterns = append(patterns, dir+"systemd-boot"+suffix)
	}
	return patterns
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

// initramfs finds the first of the names in a kernel's directory, or gives nil.
func (f *finder) initramfs(dir string, names []string) *boot.File {
	for _, name := range names {
		if found := f.files(path.Join(literal.Replace(dir), name)); len(found) > 0 {
			return &found[0]
		}
	}
	return nil
}

// literal keeps a name from being read as a pattern.
var literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

func (l layout) find(root *node) (boot.Files, error) {
	f := finder{root: root}
	files := boot.Files{Shims: f.files(l.shim...), GRUBs: f.files(l.grub...), SystemdBoots: f.files(l.systemdBoot...)}
	for _, kernel := range f.files(l.kernel...) {
		dir := path.Dir(kernel.Path)
		k := boot.KernelFiles{Kernel: kernel, Initramfs: f.initramfs(dir, l.initramfs)}
		if dir != "." {
			k.Version = path.Base(dir)
		}
		files.Kernels = append(files.Kernels, k)
	}
	for _, file := range f.files(l.uki...) {
		// An add-on or a loader is passed over. A broken file may be a UKI, so it is reported.
		if _, err := file.PE(); err != nil || file.IsUKI() {
			files.UKIs = append(files.UKIs, file)
		}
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
	if len(missing) == 0 || len(files.UKIs) > 0 {
		return files, nil
	}
	need(0, "UKI", l.uki)
	// What there is can still complete a label.
	return files, unusable("%w to start a node with: %s", ErrNoBootFiles, strings.Join(missing, "; "))
}
