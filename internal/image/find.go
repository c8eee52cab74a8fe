// Package image gets boot files out of a registry or a directory.
package image

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// maxFilesOfAKind keeps the combinations of one image's files, and its status, small.
const maxFilesOfAKind = 16

// maxAddOns is for one UKI. They do not combine.
const maxAddOns = 64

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

// layout gives the patterns under which each kind of boot file is found. In those of a kernel
// and its initramfs, * stands for the version.
type layout struct {
	shim, grub, systemdBoot, kernel, initramfs, uki []string
	// fallback is searched for each kind that is in none of those places.
	fallback *layout
}

// bootc is where bootable container images keep their boot files.
var bootc = layout{
	shim:        loaderPatterns("shim"),
	grub:        loaderPatterns("grub"),
	systemdBoot: systemdBootPatterns("usr/lib/systemd/boot/efi/"),
	kernel:      []string{"usr/lib/modules/*/vmlinuz"},
	initramfs:   []string{"usr/lib/modules/*/initramfs.img"},
	uki:         []string{"boot/EFI/Linux/*.efi", "usr/lib/modules/*/*.efi"},
	fallback:    &packaged,
}

// packaged is where Debian's and Ubuntu's packages put them. It names only what grub-install installs, and not
// the unsigned, older or network loaders beside that, so someone who writes the boot partition gets no more to choose from.
var packaged = layout{
	shim: []string{
		"usr/lib/shim/shimx64.efi.signed", "usr/lib/shim/shimx64.efi.signed.latest",
		"usr/lib/shim/shimaa64.efi.signed", "usr/lib/shim/shimaa64.efi.signed.latest",
	},
	grub:      []string{"usr/lib/grub/*-signed/grubx64.efi.signed", "usr/lib/grub/*-signed/grubaa64.efi.signed"},
	kernel:    []string{"boot/vmlinuz-*"},
	initramfs: []string{"boot/initrd.img-*", "boot/initramfs-*.img"},
}

// loose is a directory that holds just the files of one boot.
var loose = layout{
	shim:        []string{"shimx64.efi", "shimaa64.efi"},
	grub:        []string{"grubx64.efi", "grubaa64.efi"},
	systemdBoot: systemdBootPatterns(""),
	kernel:      []string{"vmlinuz"},
	initramfs:   []string{"initramfs.img", "initrd.img", "initrd"},
	uki:         []string{"*.efi"},
	fallback:    &layout{},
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
	// missing says where each kind that GRUB's chain lacks was looked for.
	missing []string
}

func (f *finder) files(patterns ...string) []boot.File { return f.upTo(maxFilesOfAKind, patterns...) }

func (f *finder) upTo(limit int, patterns ...string) []boot.File {
	var files []boot.File
	for _, pattern := range patterns {
		matches, err := f.root.glob(pattern)
		if f.err == nil && len(files)+len(matches) > limit {
			err = unusable("more than %d files match %s", limit, pattern)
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

// need takes the files of one kind from the first place that has any.
func (f *finder) need(what string, places ...[]string) []boot.File {
	for _, patterns := range places {
		if found := f.files(patterns...); len(found) > 0 {
			return found
		}
	}
	f.missing = append(f.missing, fmt.Sprintf("no %s at %s", what, strings.Join(slices.Concat(places...), " or ")))
	return nil
}

// kernel adds a kernel's version, and the first initramfs of that version.
func (f *finder) kernel(file boot.File, kernels, initramfs []string) boot.KernelFiles {
	k := boot.KernelFiles{Kernel: file}
	for _, pattern := range kernels {
		before, after, _ := strings.Cut(pattern, "*")
		if rest, ok := strings.CutPrefix(file.Path, before); ok {
			k.Version = strings.TrimSuffix(rest, after)
		}
	}
	for _, pattern := range initramfs {
		if found := f.files(strings.Replace(pattern, "*", literal.Replace(k.Version), 1)); len(found) > 0 {
			k.Initramfs = &found[0]
			break
		}
	}
	return k
}

// addOnName is what the stub loads: no hidden file, and the suffix in either case.
const addOnName = "[^.]*.[Aa][Dd][Dd][Oo][Nn].[Ee][Ff][Ii]"

// literal keeps a name from being read as a pattern.
var literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

func (l layout) find(root *node) (boot.Files, error) {
	f, fallback := finder{root: root}, *l.fallback
	files := boot.Files{
		Shims: f.need("shim", l.shim, fallback.shim), GRUBs: f.need("GRUB", l.grub, fallback.grub), SystemdBoots: f.files(l.systemdBoot...),
		AddOns: map[string][]boot.File{},
	}
	for _, file := range f.files(l.uki...) {
		// An add-on or a loader is passed over. A broken file may be a UKI, so it is reported.
		if _, err := file.PE(); err != nil || file.IsUKI() {
			files.UKIs = append(files.UKIs, file)
			files.AddOns[file.Path] = f.upTo(maxAddOns, "boot/loader/addons/"+addOnName, literal.Replace(file.Path)+".extra.d/"+addOnName)
		}
	}
	if len(files.UKIs) > 0 {
		// A kernel's package always leaves these, and they would be a way round the UKI's command line.
		fallback.kernel, fallback.initramfs = nil, nil
	}
	for _, file := range f.need("kernel", l.kernel, fallback.kernel) {
		files.Kernels = append(files.Kernels, f.kernel(file, slices.Concat(l.kernel, fallback.kernel), slices.Concat(l.initramfs, fallback.initramfs)))
	}
	switch {
	case f.err != nil:
		return boot.Files{}, f.err
	case len(f.missing) == 0 || len(files.UKIs) > 0:
		return files, nil
	}
	// What there is can still complete a label.
	return files, unusable("%w to start a node with: %s; no UKI at %s", ErrNoBootFiles, strings.Join(f.missing, "; "), strings.Join(l.uki, " or "))
}
