package boot

import (
	"bytes"
	"crypto/sha256"
	"debug/pe"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"strconv"
	"strings"
)

// Limits on one PE file. Its size is limited only by the format.
const (
	maxHeaders  = 64 << 10 // the section table must end within this
	maxSections = 1024
	maxKept     = 4 << 20 // all that we hold in memory of one file
	maxPadding  = 1 << 30 // the zeros that its measured sections may end in
)

// PE is what one pass over an EFI program yields.
//
// It is read by hand because debug/pe and the Authenticode libraries need random
// access, and so a whole file in memory or on disk, where we have a layer
// streaming past. Some also pad an unsigned file, which firmware does not.
type PE struct {
	// Machine is the COFF machine type.
	Machine uint16
	// Authenticode is the digest that firmware and shim measure.
	Authenticode Digest
	// Sections are in the order of the section table.
	Sections []Section
	// signatures is the certificate table.
	signatures []byte
}

// Section is one section of a PE file.
type Section struct {
	Name string
	// Size is what it takes in memory.
	Size uint32
	// Data is kept only for the small sections that predictions read.
	Data []byte
	// loaded is set for each section that a UKI's stub measures.
	loaded *loadedSection
}

// keptSections are those whose Data is kept.
var keptSections = []string{vendorCertSection, sbatLevelSection, sbatSection, identSection, cmdlineSection, unameSection, stubMagicSection}

// Section returns the first section of that name, or nil.
func (p *PE) Section(name string) *Section {
	for i := range p.Sections {
		if p.Sections[i].Name == name {
			return &p.Sections[i]
		}
	}
	return nil
}

// A tap copies the bytes from start to end of the passing file to a writer.
type tap struct {
	start, end int64
	to         io.Writer
}

// peScanner is written a file once, from front to back. When it has the headers
// it plans which ranges go to which hash or buffer.
type peScanner struct {
	size, pos int64
	head      []byte
	planned   bool
	err       error
	taps      []tap
	kept      int64

	machine      uint16
	authenticode hash.Hash
	sections     []*sectionScan
	stringTable  bytes.Buffer
	signatures   bytes.Buffer
	// nested is set for the kernel inside a UKI, of which we want only the digest.
	nested bool
}

type sectionScan struct {
	header pe.SectionHeader32
	name   string
	data   bytes.Buffer
	loaded *loadedSection
}

func newPEScanner(size int64) *peScanner {
	return &peScanner{size: size, authenticode: sha256.New()}
}

// Write never fails: a file that is no PE must not stop the stream around it.
func (s *peScanner) Write(p []byte) (int, error) {
	n := len(p)
	if !s.planned {
		s.head = append(s.head, p...)
		if int64(len(s.head)) < min(s.size, maxHeaders) {
			return n, nil
		}
		p, s.head, s.planned = s.head, nil, true
		if s.err = s.plan(p[:min(len(p), maxHeaders)]); s.err != nil {
			s.taps = nil
		}
	}
	for _, t := range s.taps {
		from, to := max(t.start-s.pos, 0), min(t.end-s.pos, int64(len(p)))
		if from < to {
			_, _ = t.to.Write(p[from:to]) // hashes and buffers do not fail
		}
	}
	s.pos += int64(len(p))
	return n, nil
}

func (s *peScanner) tap(start, end int64, to io.Writer) {
	s.taps = append(s.taps, tap{start, end, to})
}

func (s *peScanner) keep(start, end int64, to *bytes.Buffer) error {
	if s.kept += max(end-start, 0); s.kept > maxKept {
		return fmt.Errorf("its metadata exceeds the limit of %d MiB", maxKept>>20)
	}
	s.tap(start, end, to)
	return nil
}

// peLayout holds file offsets.
type peLayout struct {
	checksum, certEntry, headersEnd int64
	certStart, certSize             int64
	stringTable                     int64
}

func (s *peScanner) plan(head []byte) error {
	layout, err := s.readHeaders(head)
	if err != nil {
		return err
	}
	if err := s.planAuthenticode(layout); err != nil || s.nested {
		return err
	}
	if err := s.planUKI(); err != nil {
		return err
	}
	if err := s.keep(layout.certStart, layout.certStart+layout.certSize, &s.signatures); err != nil {
		return err
	}
	longNames := false
	for _, sec := range s.sections {
		// A long name is known only once the string table, at the end, has passed.
		// shim's .vendor_cert is one; so is debug information, which is large.
		long := strings.HasPrefix(sec.name, "/")
		if start, end := sec.stored(); (long || slices.Contains(keptSections, sec.name)) && end-start <= maxKept/8 {
			longNames = longNames || long
			if err := s.keep(start, end, &sec.data); err != nil {
				return err
			}
		}
	}
	if longNames {
		return s.keep(layout.stringTable, layout.stringTable+maxHeaders, &s.stringTable)
	}
	return nil
}

// stored is the range of the file that is loaded. Zeros make up the rest.
func (sec *sectionScan) stored() (start, end int64) {
	start = int64(sec.header.PointerToRawData)
	return start, start + int64(min(sec.header.SizeOfRawData, sec.header.VirtualSize))
}

func (s *peScanner) readHeaders(head []byte) (peLayout, error) {
	var l peLayout
	read := func(at int64, into any) bool {
		if at >= int64(len(head)) {
			return false
		}
		_, err := binary.Decode(head[at:], binary.LittleEndian, into)
		return err == nil
	}
	var start, signature uint32
	var file pe.FileHeader
	if !bytes.HasPrefix(head, []byte("MZ")) || !read(0x3c, &start) {
		return l, errors.New("it has no MZ header")
	}
	if !read(int64(start), &signature) || signature != 0x4550 || !read(int64(start)+4, &file) {
		return l, errors.New("it has no PE header")
	}

	optional := int64(start) + 24
	var magic uint16
	var headersSize, directoryCount uint32
	if !read(optional, &magic) || (magic != 0x10b && magic != 0x20b) {
		return l, errors.New("its optional header is neither PE32 nor PE32+")
	}
	directories := optional + 96
	if magic == 0x20b {
		directories += 16
	}
	if !read(optional+60, &headersSize) || !read(directories-4, &directoryCount) {
		return l, errors.New("its optional header is cut short")
	}
	l.checksum, l.headersEnd = optional+64, int64(headersSize)
	l.stringTable = int64(file.PointerToSymbolTable) + pe.COFFSymbolSize*int64(file.NumberOfSymbols)
	if directoryCount > pe.IMAGE_DIRECTORY_ENTRY_SECURITY {
		var certs pe.DataDirectory
		l.certEntry = directories + 8*pe.IMAGE_DIRECTORY_ENTRY_SECURITY
		if !read(l.certEntry, &certs) {
			return l, errors.New("its data directories are cut short")
		}
		l.certStart, l.certSize = int64(certs.VirtualAddress), int64(certs.Size)
		if l.certSize > 0 && l.certStart+l.certSize > s.size {
			return l, errors.New("its signatures end past the end of the file; it may be truncated")
		}
	}
	if l.headersEnd < max(l.certEntry+8, directories) || l.headersEnd > s.size {
		return l, fmt.Errorf("its header size, %d, is impossible", l.headersEnd)
	}

	if file.NumberOfSections > maxSections {
		return l, fmt.Errorf("it has %d sections; the limit is %d", file.NumberOfSections, maxSections)
	}
	table := make([]pe.SectionHeader32, file.NumberOfSections)
	if len(table) == 0 || !read(optional+int64(file.SizeOfOptionalHeader), table) {
		return l, errors.New("its section table is empty or cut short")
	}
	s.machine = file.Machine
	for _, h := range table {
		s.sections = append(s.sections, &sectionScan{header: h, name: cString(h.Name[:])})
	}
	return l, nil
}

func (s *peScanner) finish() (*PE, error) {
	switch {
	case !s.planned:
		return nil, errors.New("it is empty or cut short")
	case s.err != nil:
		return nil, s.err
	}
	p := &PE{Machine: s.machine, Authenticode: digestOf(s.authenticode), signatures: s.signatures.Bytes()}
	for _, sec := range s.sections {
		name := sec.name
		if at, long := strings.CutPrefix(name, "/"); long {
			if offset, err := strconv.Atoi(at); err == nil && offset >= 0 && offset < s.stringTable.Len() {
				name = cString(s.stringTable.Bytes()[offset:])
			}
		}
		section := Section{Name: name, Size: sec.header.VirtualSize, loaded: sec.loaded}
		if slices.Contains(keptSections, name) {
			section.Data = sec.data.Bytes()
		}
		p.Sections = append(p.Sections, section)
	}
	return p, nil
}

func cString(b []byte) string {
	before, _, _ := bytes.Cut(b, []byte{0})
	return string(before)
}
