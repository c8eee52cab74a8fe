package image

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
)

// Limits on one image. Fedora CoreOS unpacks to about 2 GiB in 60,000 entries.
const (
	maxUnpacked   = 64 << 30
	maxIndexBytes = 256 << 20 // our estimate of what its entries hold in memory
	maxZstdWindow = 128 << 20
	maxPathLength = 4096

	entryOverhead = 400 // what an entry holds beyond its text
)

// budget is what is left of an image's limits. Its layers draw on it together.
type budget struct {
	unpacked, index atomic.Int64
}

// spend fails once the image is over either limit.
func (b *budget) spend(unpacked, index int64) error {
	if unpacked > maxUnpacked || b.unpacked.Add(unpacked) > maxUnpacked {
		return unusable("it unpacks to more than the limit of %d GiB", maxUnpacked>>30)
	} else if b.index.Add(index) > maxIndexBytes {
		return unusable("its list of files exceeds the limit of %d MiB, about 500,000 files", maxIndexBytes>>20)
	}
	return nil
}

// entry is one member of a layer's archive.
type entry struct {
	path, link string
	kind       byte
	// content is set if the file was scanned as it passed.
	content *boot.Content
}

// opener streams a layer as it is stored, and fails at the end if the bytes did
// not match its digest.
type opener func() (io.ReadCloser, error)

// chooser says, from a file's position, header and first bytes, whether to scan it.
type chooser func(index int, header *tar.Header, start []byte) bool

// readLayer lists a layer.
func readLayer(open opener, b *budget, wanted chooser) (*listing, error) {
	blob, err := open()
	if err != nil {
		return nil, err
	}
	defer blob.Close()
	source := &errorTracker{r: blob}
	stored := bufio.NewReaderSize(source, 256<<10)

	listed, err := readArchive(stored, b, wanted)
	if err == nil {
		// The digest is checked only when the last byte has been read.
		_, err = io.Copy(io.Discard, stored)
	}
	switch {
	case source.err != nil:
		return nil, fmt.Errorf("downloading: %w", source.err)
	case errors.Is(err, ErrUnusable):
		return nil, err
	case err != nil:
		// Either the layer is bad, or it was damaged on the way.
		if _, drainErr := io.Copy(io.Discard, stored); drainErr != nil {
			return nil, fmt.Errorf("downloading: %w", drainErr)
		}
		return nil, unusable("it is not a whole tar archive: %w", err)
	}
	return listed, nil
}

func readArchive(stored *bufio.Reader, b *budget, wanted chooser) (*listing, error) {
	plain, err := decompress(stored)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	archive := tar.NewReader(plain)
	body := bufio.NewReaderSize(nil, 16)

	l := &listing{}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return l, nil
		} else if err != nil {
			return nil, err
		}
		if max(len(header.Name), len(header.Linkname)) > maxPathLength {
			return nil, unusable("it has a path longer than the limit of %d bytes", maxPathLength)
		}
		size := max(header.Size, 0)
		if err := b.spend(size, 0); err != nil {
			return nil, err
		}
		e := entry{path: cleanPath(header.Name), link: strings.Clone(header.Linkname), kind: header.Typeflag}
		if e.kind == tar.TypeGNUSparse || e.kind == tar.TypeCont {
			e.kind = tar.TypeReg
		}
		cost := entryOverhead + len(e.path) + len(e.link)
		if e.kind == tar.TypeReg {
			body.Reset(archive)
			start, _ := body.Peek(8) // an error shows again on the next read
			if wanted(len(l.entries), header, start) {
				if e.content, err = boot.Scan(body, header.Size); err != nil {
					return nil, err
				}
				cost += e.content.Footprint()
			}
		}
		if err := b.spend(0, int64(cost)); err != nil {
			return nil, err
		}
		l.entries, l.unpacked, l.index = append(l.entries, e), l.unpacked+size, l.index+int64(cost)
	}
}

// cleanPath makes a name relative to the root, with no way above it.
func cleanPath(name string) string {
	return strings.Clone(path.Clean("/" + name)[1:]) // or it could keep a far longer name alive
}

// mayBeBootFile picks the files to scan as they pass. It goes by content, because
// ostree stores a file under its checksum and links the real name to it later.
func mayBeBootFile(_ int, header *tar.Header, start []byte) bool {
	startsWith := func(magic string) bool { return bytes.HasPrefix(start, []byte(magic)) }
	return startsWith("MZ") || strings.HasPrefix(path.Base(header.Name), "initr") ||
		(header.Size >= smallestInitramfs && slices.ContainsFunc(archiveMagics, startsWith))
}

// An initramfs that these do not catch costs a second download of its layer.
const smallestInitramfs = 512 << 10

// archiveMagics start cpio, gzip, zstd, xz and lz4 files.
var archiveMagics = []string{"07070", "\x1f\x8b", "\x28\xb5\x2f\xfd", "\xfd7zXZ", "\x02\x21\x4c\x18"}

// decompress goes by the first bytes, as container runtimes do.
func decompress(r *bufio.Reader) (io.ReadCloser, error) {
	magic, _ := r.Peek(4)
	switch {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		return gzip.NewReader(r)
	case isZstd(magic):
		d, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return d.IOReadCloser(), nil
	}
	return io.NopCloser(r), nil
}

func isZstd(magic []byte) bool {
	skippable := len(magic) == 4 && magic[0]&0xf0 == 0x50 && string(magic[1:]) == "\x2a\x4d\x18"
	return skippable || string(magic) == "\x28\xb5\x2f\xfd"
}

// errorTracker tells a failed download from a bad archive.
type errorTracker struct {
	r   io.Reader
	err error
}

func (t *errorTracker) Read(p []byte) (int, error) {
	if t.err != nil {
		return 0, t.err
	}
	n, err := t.r.Read(p)
	if err != nil && err != io.EOF {
		t.err = err
	}
	return n, err
}
