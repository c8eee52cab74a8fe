package boot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
)

const (
	vendorCertSection = ".vendor_cert"
	sbatLevelSection  = ".sbatlevel"
	sbatSection       = ".sbat"
	identSection      = ".data.ident"

	// originalSBATLevel is what shim sets with Secure Boot off, and always before 15.6.
	originalSBATLevel = "sbat,1,2021030218\n"

	maxVendorKeys = 8
)

var shimIdent = regexp.MustCompile(`\$Version: (\d{1,3})(?:\.(\d{1,2}))?`)

// shim is what is built into one shim binary.
type shim struct {
	// version is 1508 for 15.8, or 0 if it does not say.
	version int
	// trusted and forbidden are signature lists.
	trusted, forbidden []byte
	// keepsForbidden is Ubuntu's quirk: its shim enforces forbidden, but leaves it out of MokListX, which it
	// would overfill. This changes what is predicted, and allows nothing beside.
	keepsForbidden bool
	// keys are the entries of trusted, as shim measures them.
	keys []authority
	// sbatLevels are its revocation levels: the one that it applies unasked, and then others.
	sbatLevels []string
}

func (s *shim) atLeast(version int) bool { return s.version == 0 || s.version >= version }

func parseShim(pe *PE) (*shim, error) {
	s := &shim{}
	if ident := pe.Section(identSection); ident != nil {
		if found := shimIdent.FindSubmatch(ident.Data); found != nil {
			major, _ := strconv.Atoi(string(found[1]))
			minor, _ := strconv.Atoi(string(found[2])) // it may be missing
			s.version = major*100 + minor
		}
	}
	if sbat := pe.Section(sbatSection); sbat != nil {
		s.keepsForbidden = bytes.Contains(sbat.Data, []byte("\nshim.ubuntu,"))
	}
	if err := s.readKeys(pe.Section(vendorCertSection)); err != nil {
		return nil, err
	}
	return s, s.readSBATLevels(pe.Section(sbatLevelSection))
}

func (s *shim) readKeys(section *Section) error {
	if section == nil {
		return errors.New("it has no .vendor_cert section")
	}
	var header struct{ Size, Offset [2]uint32 }
	if _, err := binary.Decode(section.Data, binary.LittleEndian, &header); err != nil {
		return errors.New("its .vendor_cert section is cut short or too large")
	}
	for i, table := range []*[]byte{&s.trusted, &s.forbidden} {
		start := int64(header.Offset[i])
		end := start + int64(header.Size[i])
		if end > int64(len(section.Data)) {
			return errors.New("a table in its .vendor_cert section ends past the section")
		}
		*table = section.Data[start:end]
	}

	// A DER certificate starts as a long SEQUENCE. A vendor database starts with a GUID.
	if len(s.trusted) < 2 || s.trusted[0] != 0x30 || s.trusted[1] != 0x82 {
		var err error
		if s.keys, err = authorities(s.trusted, secDBGUID, "vendor_db", "VendorDbCert"); err != nil {
			return fmt.Errorf("its vendor database: %w", err)
		}
		return nil
	}
	certificate := s.trusted
	s.trusted = shimList(x509GUID, certificate)
	s.keys, _ = authorities(s.trusted, shimGUID, "MokListRT", "MokListCert") // we have just made the list
	// Before 15.7 it did not look in the list that it had copied the certificate to.
	if !s.atLeast(1507) {
		s.keys[0].event, s.keys[0].id = variableEvent(shimGUID, "Shim", certificate), "VendorCert"
	}
	return nil
}

func (s *shim) readSBATLevels(section *Section) error {
	if section != nil {
		var header struct {
			Version uint32
			Offsets [2]uint32
		}
		if _, err := binary.Decode(section.Data, binary.LittleEndian, &header); err != nil {
			return errors.New("its .sbatlevel section is cut short or too large")
		}
		for _, offset := range header.Offsets {
			if int64(offset)+4 >= int64(len(section.Data)) {
				return errors.New("a level in its .sbatlevel section starts past the section")
			}
			s.sbatLevels = append(s.sbatLevels, cString(section.Data[offset+4:]))
		}
	}
	if s.atLeast(1503) {
		s.sbatLevels = appendNew(s.sbatLevels, originalSBATLevel)
	}
	return nil
}

func sbatEvent(level string) Digest { return variableEvent(shimGUID, "SbatLevel", []byte(level)) }

// loaders describes shim on a machine with no owner's keys enrolled. PCR 14 follows
// mirror_one_mok_variable in its mok.c.
func (s *shim) loaders(digest Digest) v1alpha1.Loaders {
	l := v1alpha1.Loaders{Shim: digest}
	mirrored := [][]byte{s.trusted, s.forbidden}
	if s.keepsForbidden {
		mirrored[1] = nil
	}
	for _, list := range mirrored {
		if len(list) == 0 {
			list = shimList(sha256GUID, make([]byte, 32))
		}
		l.MOK = append(l.MOK, Sum(list))
	}
	if s.atLeast(1506) {
		l.MOK = append(l.MOK, Sum([]byte{1})) // MokListTrusted
	}
	for _, level := range s.sbatLevels {
		l.SBATLevels = appendNew(l.SBATLevels, sbatEvent(level))
	}
	for _, key := range s.keys[:min(len(s.keys), maxVendorKeys)] {
		l.VendorKeys, l.Signers = append(l.VendorKeys, key.event), append(l.Signers, Sum(key.data()))
	}
	return l
}

// MOKVariableNames are the files of /sys/firmware/efi/mok-variables that shim
// measures into PCR 14, in that order.
var MOKVariableNames = []string{"MokListRT", "MokListXRT", "MokSBStateRT", "MokListTrustedRT", "MokPolicyRT"}

// MOKVariables holds those that a machine has, by name.
type MOKVariables map[string][]byte

// events are PCR 14 on that machine.
func (v MOKVariables) events() (events []Event) {
	for _, name := range MOKVariableNames {
		if data := v[name]; len(data) > 0 {
			events = append(events, mokEvent(name, Sum(data)))
		}
	}
	return events
}

func mokEvent(variable string, digest Digest) Event {
	name := variable[:len(variable)-len("RT")]
	return Event{Name: ipl, PCR: 14, Hash: digest, ID: "Pcr14" + name, What: name}
}

// MOKEvents names shim's usual events in PCR 14.
func MOKEvents(digests []Digest) []Event {
	names := slices.Delete(slices.Clone(MOKVariableNames), 2, 3)
	events := make([]Event, len(digests))
	for i, digest := range digests {
		events[i] = mokEvent(names[min(i, len(names)-1)], digest)
	}
	return events
}
