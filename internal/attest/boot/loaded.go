package boot

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"slices"
	"sync"
)

// loadedSection hashes a UKI's or an add-on's section as it lies in memory, which is what the
// stub measures.
type loadedSection struct {
	hash hash.Hash
	// kernel is set for .linux.
	kernel *peScanner
	// padding is hashed only on demand, so a small file in a layer costs little
	// however large it claims to be.
	padding int64
	padded  sync.Once
}

func (s *peScanner) planUKI() error {
	var padding int64
	for _, sec := range s.sections {
		if !slices.ContainsFunc(stubSections, func(known stubSection) bool { return known.name == sec.name }) {
			continue
		}
		start, end := sec.stored()
		size := int64(sec.header.VirtualSize)
		sec.loaded = &loadedSection{hash: sha256.New(), padding: size - (end - start)}
		if padding += sec.loaded.padding; padding > maxPadding {
			return fmt.Errorf("its sections claim more than the limit of %d GiB beyond the file", maxPadding>>30)
		}
		if sec.name == linuxSection {
			sec.loaded.kernel = newPEScanner(size)
			sec.loaded.kernel.nested = true
			if s.kept += 2 * maxHeaders; s.kept > maxKept {
				return fmt.Errorf("it has too many %s sections", linuxSection)
			}
		}
		s.tap(start, end, sec.loaded)
	}
	return nil
}

func (l *loadedSection) Write(p []byte) (int, error) {
	if l.kernel != nil {
		_, _ = l.kernel.Write(p) // it never fails
	}
	return l.hash.Write(p)
}

// digests gives the section's SHA-256 and, if it holds an EFI program, that
// program's Authenticode digest.
func (l *loadedSection) digests() (content, program Digest) {
	l.padded.Do(func() { _, _ = io.CopyN(l, zeros{}, l.padding) })
	if l.kernel != nil {
		if pe, err := l.kernel.finish(); err == nil {
			program = pe.Authenticode
		}
	}
	return digestOf(l.hash), program
}

func (l *loadedSection) footprint() int {
	switch {
	case l == nil:
		return 0
	case l.kernel == nil:
		return 256
	}
	return 1024 + cap(l.kernel.head) + int(l.kernel.kept) + 256*len(l.kernel.sections)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
