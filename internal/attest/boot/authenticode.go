package boot

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash"
	"slices"
)

// planAuthenticode follows edk2's MeasurePeImageAndExtend.
func (s *peScanner) planAuthenticode(l peLayout) error {
	s.tap(0, l.checksum, s.authenticode)
	if l.certEntry == 0 {
		s.tap(l.checksum+4, l.headersEnd, s.authenticode)
	} else {
		s.tap(l.checksum+4, l.certEntry, s.authenticode)
		s.tap(l.certEntry+8, l.headersEnd, s.authenticode)
	}

	hashed, reached := l.headersEnd, l.headersEnd
	inFileOrder := slices.SortedStableFunc(slices.Values(s.sections), func(a, b *sectionScan) int {
		return cmp.Compare(a.header.PointerToRawData, b.header.PointerToRawData)
	})
	for _, sec := range inFileOrder {
		start, size := int64(sec.header.PointerToRawData), int64(sec.header.SizeOfRawData)
		switch {
		case size == 0:
			continue
		case start+size > s.size:
			return fmt.Errorf("section %q ends past the end of the file; it may be truncated", sec.name)
		case start < reached:
			return fmt.Errorf("section %q overlaps what comes before it", sec.name)
		}
		s.tap(start, start+size, s.authenticode)
		hashed, reached = hashed+size, start+size
	}

	// The trailer starts at the count of bytes hashed so far. With gaps between
	// sections that lies inside them, so those bytes are held to be hashed again.
	end := s.size - l.certSize
	if end < hashed {
		return errors.New("its signatures overlap its sections")
	}
	again := &trailer{Hash: s.authenticode}
	if err := s.keep(hashed, min(reached, end), &again.held); err != nil {
		return err
	}
	s.tap(reached, end, again)
	s.authenticode = again
	return nil
}

// trailer hashes the held bytes before anything else is added or summed.
type trailer struct {
	hash.Hash
	held bytes.Buffer
}

func (t *trailer) Write(p []byte) (int, error) {
	_, _ = t.held.WriteTo(t.Hash)
	return t.Hash.Write(p)
}

func (t *trailer) Sum(b []byte) []byte {
	_, _ = t.held.WriteTo(t.Hash)
	return t.Hash.Sum(b)
}
