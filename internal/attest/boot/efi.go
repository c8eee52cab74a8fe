package boot

import (
	"encoding/binary"
	"errors"
	"slices"
)

// guid is in EFI byte order.
type guid [16]byte

var (
	globalGUID = guid{0x61, 0xdf, 0xe4, 0x8b, 0xca, 0x93, 0xd2, 0x11, 0xaa, 0x0d, 0x00, 0xe0, 0x98, 0x03, 0x2b, 0x8c}
	secDBGUID  = guid{0xcb, 0xb2, 0x19, 0xd7, 0x3a, 0x3d, 0x96, 0x45, 0xa3, 0xbc, 0xda, 0xd0, 0x0e, 0x67, 0x65, 0x6f}
	shimGUID   = guid{0x50, 0xab, 0x5d, 0x60, 0x46, 0xe0, 0x00, 0x43, 0xab, 0xb6, 0x3d, 0xd8, 0x10, 0xdd, 0x8b, 0x23}
	x509GUID   = guid{0xa1, 0x59, 0xc0, 0xa5, 0xe4, 0x94, 0xa7, 0x4a, 0x87, 0xb5, 0xab, 0x15, 0x5c, 0x2b, 0xf0, 0x72}
	sha256GUID = guid{0x26, 0x16, 0xc4, 0xc1, 0x4c, 0x50, 0x92, 0x40, 0xac, 0xa9, 0x41, 0xf9, 0x36, 0x93, 0x43, 0x28}
)

// variableEvent is the digest of a UEFI_VARIABLE_DATA.
func variableEvent(vendor guid, name string, data []byte) Digest {
	lengths := binary.LittleEndian.AppendUint64(nil, uint64(len(name)))
	lengths = binary.LittleEndian.AppendUint64(lengths, uint64(len(data)))
	return Sum(slices.Concat(vendor[:], lengths, UTF16(name), data))
}

// listEntry is one EFI_SIGNATURE_DATA.
type listEntry struct {
	kind guid
	// whole is the owner's GUID and then the certificate or hash.
	whole []byte
}

func (e listEntry) data() []byte { return e.whole[len(guid{}):] }

// parseLists reads EFI_SIGNATURE_LISTs that follow one another.
func parseLists(lists []byte) (entries []listEntry, err error) {
	for len(lists) > 0 {
		var h struct {
			Kind                    guid
			Size, Header, EntrySize uint32
		}
		n, err := binary.Decode(lists, binary.LittleEndian, &h)
		start, size, each := int64(n)+int64(h.Header), int64(h.Size), int64(h.EntrySize)
		if err != nil || size > int64(len(lists)) || start > size || each < int64(len(guid{})) || (size-start)%each != 0 {
			return nil, errors.New("it is not a whole EFI signature list")
		}
		for whole := range slices.Chunk(lists[start:size], int(each)) {
			entries = append(entries, listEntry{h.Kind, whole})
		}
		lists = lists[size:]
	}
	return entries, nil
}

// shimList is an EFI_SIGNATURE_LIST with one entry, owned by shim.
func shimList(kind guid, data []byte) []byte {
	list := kind[:]
	for _, n := range []int{44 + len(data), 0, 16 + len(data)} {
		list = binary.LittleEndian.AppendUint32(list, uint32(n)) //nolint:gosec // bounded by maxKept
	}
	return slices.Concat(list, shimGUID[:], data)
}
