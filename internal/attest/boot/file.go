package boot

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
)

// Content is what we know of a file after reading it once.
type Content struct {
	SHA256 Digest

	pe    *PE
	notPE error
	// unpacked is set for a gzip file that holds a program.
	unpacked *Content
}

// Scan reads a file of the given size. It fails only if reading does: a file
// that is no EFI program says so when it is used as one.
func Scan(r io.Reader, size int64) (*Content, error) {
	buffered := bufio.NewReaderSize(io.LimitReader(r, size), packedHead)
	if head, _ := buffered.Peek(packedHead); !isPackedProgram(head) { // an error shows again on the next read
		return scanPlain(buffered, size)
	} else if size > maxPacked {
		c, err := scanPlain(buffered, size)
		if err == nil {
			c.notPE = fmt.Errorf("it is a gzip file of more than the limit of %d MiB", maxPacked>>20)
		}
		return c, err
	}
	packed := bytes.NewBuffer(make([]byte, 0, size))
	c, err := scanPlain(io.TeeReader(buffered, packed), size)
	if err != nil {
		return nil, err
	}
	if c.unpacked, err = unpack(packed.Bytes()); err != nil {
		c.notPE = err
	}
	return c, nil
}

func scanPlain(r io.Reader, size int64) (*Content, error) {
	whole, scanner := sha256.New(), newPEScanner(size)
	if _, err := io.CopyN(io.MultiWriter(whole, scanner), r, size); err != nil {
		if err == io.EOF { //nolint:errorlint // CopyN returns it bare
			err = io.ErrUnexpectedEOF
		}
		return nil, err
	}
	c := &Content{SHA256: digestOf(whole)}
	c.pe, c.notPE = scanner.finish()
	return c, nil
}

// Footprint estimates the bytes of memory that c holds.
func (c *Content) Footprint() int {
	n := 256
	if c.unpacked != nil {
		n += c.unpacked.Footprint()
	}
	if c.pe != nil {
		n += cap(c.pe.signatures)
		for _, s := range c.pe.Sections {
			n += 128 + len(s.Name) + cap(s.Data) + s.loaded.footprint()
		}
	}
	return n
}

// File is a boot file and where it was found.
type File struct {
	Path string
	*Content
}

// PE returns the file as an EFI program.
func (f File) PE() (*PE, error) {
	if f.notPE != nil {
		return nil, fmt.Errorf("%q is not a valid EFI program: %w", f.Path, f.notPE)
	}
	return f.pe, nil
}

// KernelFiles are the files of one kernel version.
type KernelFiles struct {
	Version string
	Kernel  File
	// Initramfs is nil if the image has none for it.
	Initramfs *File
}

// program is the kernel as GRUB starts it.
func (k KernelFiles) program() File {
	return File{k.Kernel.Path, cmp.Or(k.Kernel.unpacked, k.Kernel.Content)}
}

// Files are the boot files of one image.
type Files struct {
	Shims, GRUBs, SystemdBoots []File
	Kernels                    []KernelFiles
	UKIs                       []File
	// AddOns holds each UKI's by its path, in the order in which its stub loads them.
	AddOns map[string][]File
}

// Programs finds the EFI programs among an image's files by their Authenticode digests.
type Programs map[Digest]*PE

// Add adds the files that are valid programs.
func (p Programs) Add(f Files) {
	all := slices.Concat(f.Shims, f.GRUBs, f.SystemdBoots, f.UKIs)
	for _, k := range f.Kernels {
		all = append(all, k.program())
	}
	for _, file := range all {
		if file.pe != nil {
			p[file.pe.Authenticode] = file.pe
		}
	}
}
