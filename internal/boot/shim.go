package boot

import (
	"encoding/binary"
	"errors"
	"slices"
)

const vendorCertSection = ".vendor_cert"

// guid is in EFI byte order.
type guid [16]byte

var (
	shimGUID   = guid{0x50, 0xab, 0x5d, 0x60, 0x46, 0xe0, 0x00, 0x43, 0xab, 0xb6, 0x3d, 0xd8, 0x10, 0xdd, 0x8b, 0x23}
	x509GUID   = guid{0xa1, 0x59, 0xc0, 0xa5, 0xe4, 0x94, 0xa7, 0x4a, 0x87, 0xb5, 0xab, 0x15, 0x5c, 0x2b, 0xf0, 0x72}
	sha256GUID = guid{0x26, 0x16, 0xc4, 0xc1, 0x4c, 0x50, 0x92, 0x40, 0xac, 0xa9, 0x41, 0xf9, 0x36, 0x93, 0x43, 0x28}
)

// shimList is an EFI_SIGNATURE_LIST with one entry, owned by shim.
func shimList(kind guid, data []byte) []byte {
	list := kind[:]
	for _, n := range []int{44 + len(data), 0, 16 + len(data)} {
		list = binary.LittleEndian.AppendUint32(list, uint32(n)) //nolint:gosec // bounded by maxKept
	}
	return slices.Concat(list, shimGUID[:], data)
}

// vendorTables returns the trusted and the forbidden keys built into a shim.
func vendorTables(shim *PE) (trusted, forbidden []byte, err error) {
	section := shim.Section(vendorCertSection)
	if section == nil {
		return nil, nil, errors.New("it has no .vendor_cert section")
	}
	var header struct{ Size, Offset [2]uint32 }
	if _, err := binary.Decode(section.Data, binary.LittleEndian, &header); err != nil {
		return nil, nil, errors.New("its .vendor_cert section is cut short or too large")
	}
	var tables [2][]byte
	for i := range tables {
		start := int64(header.Offset[i])
		end := start + int64(header.Size[i])
		if end > int64(len(section.Data)) {
			return nil, nil, errors.New("a table in its .vendor_cert section ends past the section")
		}
		tables[i] = section.Data[start:end]
	}
	return tables[0], tables[1], nil
}

// mokEvents are shim's PCR 14 events on a machine with no owner's keys enrolled:
// MokList, MokListX and MokListTrusted (shim's mok.c, mirror_one_mok_variable).
func mokEvents(shim *PE) ([]Digest, error) {
	trusted, forbidden, err := vendorTables(shim)
	if err != nil {
		return nil, err
	}
	// A DER certificate starts as a long SEQUENCE. A vendor database starts with a
	// GUID, and is used as it is.
	if len(trusted) > 1 && trusted[0] == 0x30 && trusted[1] == 0x82 {
		trusted = shimList(x509GUID, trusted)
	}
	var events []Digest
	for _, list := range [][]byte{trusted, forbidden} {
		if len(list) == 0 {
			list = shimList(sha256GUID, make([]byte, 32))
		}
		events = append(events, Sum(list))
	}
	return append(events, Sum([]byte{1})), nil
}
